"""`firesteel-llm serve`: OpenAI's protocol over the engine."""
