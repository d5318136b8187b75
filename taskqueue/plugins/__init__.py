"""The built-in plugins, which `TaskQueue.use` enables."""
