"""The default model: CausCF's towers and treatment embeddings, with the feed's design in the likelihood."""
