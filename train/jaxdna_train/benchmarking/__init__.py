"""Running a model through a published suite of tasks."""
