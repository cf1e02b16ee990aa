"""source → record → select → judge.step ⇄ [reserve → send → settle + vote] → outcome → store"""

from venire.pipeline.pipeline import Pipeline
from venire.pipeline.work import Options, Source, Work

__all__ = ["Options", "Pipeline", "Source", "Work"]
