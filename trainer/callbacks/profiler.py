"""train.profile: a torch.profiler trace of a few steps."""

from torch import profiler

from trainer.engine.callback import Callback
from trainer.engine.run import Run
from trainer.reporting.log import log

# The first steps start workers and choose kernels, and the profiler needs one to settle.
SKIPPED_STEPS, WARM_STEPS, TRACED_STEPS = 10, 1, 5


class Profiler(Callback):
    _profile: profiler.profile | None = None

    def on_start(self, run: Run) -> None:
        self._file, steps_left = run.folder / "trace.json", run.timeline.total_steps - run.step
        traced = min(TRACED_STEPS, steps_left)
        skipped = min(SKIPPED_STEPS + WARM_STEPS, steps_left - traced)
        self._steps = range(skipped, skipped + traced)
        if self._steps:
            self._profile = profiler.profile(schedule=self._action, on_trace_ready=self._export, record_shapes=True)
            self._profile.start()

    def on_step_end(self, run: Run) -> None:
        if self._profile and self._profile.step_num + 1 < self._steps.stop:
            self._profile.step()
        else:
            self.on_exit(run, None)

    def on_exit(self, run: Run, error: BaseException | None) -> None:
        profile, self._profile = self._profile, None
        if profile:
            profile.stop()

    def _action(self, step: int) -> profiler.ProfilerAction:
        if step in self._steps:
            return profiler.ProfilerAction.RECORD
        return profiler.ProfilerAction.WARMUP if step + WARM_STEPS in self._steps else profiler.ProfilerAction.NONE

    def _export(self, profile: profiler.profile) -> None:
        profile.export_chrome_trace(str(self._file))
        log.info("Wrote %s, which ui.perfetto.dev and chrome://tracing open.", self._file)
