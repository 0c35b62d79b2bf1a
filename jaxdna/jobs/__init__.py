"""The public Python function of each job, such as `jaxdna.score`."""
