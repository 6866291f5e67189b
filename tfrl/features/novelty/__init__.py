"""An intrinsic reward for novel observations, by random network distillation or NovelD."""
