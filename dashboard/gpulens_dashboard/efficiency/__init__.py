"""The page of `gpulens report`."""
