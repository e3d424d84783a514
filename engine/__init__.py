"""From a task's prompts to its answers: prompt, forest, cache, model, read-out. All of it is synchronous."""
