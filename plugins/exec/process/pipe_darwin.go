package process

// growPipe does nothing, since macOS grows pipe buffers automatically.
func growPipe(int) error { return nil }
