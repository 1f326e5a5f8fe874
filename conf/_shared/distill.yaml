# @package _global_
distill:
  teacher: null # the folder of a run whose model this one learns from
