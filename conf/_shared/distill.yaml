# @package _global_
distill:
  teacher: null          # the folder of a run whose model this one learns from
  embedding_weight: 8.0  # of the distance from the teacher's embedding, beside the loss on the labels
  output_weight: 0.5     # of the distance from its probabilities
  temperature: 4.0       # softens both models' probabilities
