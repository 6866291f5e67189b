"""A run's budget of steps, which schedules follow even when a resume changes it."""

from typing import NamedTuple


class Budget(NamedTuple):
    """--max_timestep, and what it was before."""

    total_steps: int
    earlier: tuple[int, ...] = ()
    """Pairs, flattened: the step at which a budget was replaced, and that budget."""

    @property
    def changes(self) -> list[tuple[int, int]]:
        return list(zip(self.earlier[::2], self.earlier[1::2], strict=False))

    def progress(self, global_step: int, most_when_extended: float = 1.0) -> float:
        """The share of the run that is done. What a change finds left is spread over the new rest.

        most_when_extended: a larger budget sets the share back to this, if it is beyond it.
        """
        done, start = 0.0, 0
        budgets = [budget for _, budget in self.changes] + [self.total_steps]

        def advanced(step: int, budget: int) -> float:
            return done + (1 - done) * (step - start) / max(budget - start, 1)

        for (step, budget), following in zip(self.changes, budgets[1:], strict=True):
            if global_step < step:
                return advanced(global_step, budget)
            most = most_when_extended if following > budget else 1.0
            done, start = min(advanced(step, budget), most), step
        return advanced(global_step, self.total_steps)

    def changed(self, global_step: int, total_steps: int) -> "Budget":
        """The budget after a resume from this step. A rollback has undone any later changes."""
        budget = next((old for step, old in self.changes if step >= global_step), self.total_steps)
        kept = [each for each in self.changes if each[0] < global_step]
        if global_step > 0 and budget != total_steps:
            kept.append((global_step, budget))
        return Budget(total_steps, tuple(number for pair in kept for number in pair))
