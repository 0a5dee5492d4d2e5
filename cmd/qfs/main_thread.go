package main

import "runtime"

// Linux delivers a process's signal to its main thread, even if that thread is
// blocked in a read of stalled storage, where no handler runs. Reserving the thread
// for the main goroutine keeps the reads of a mount off it.
func init() { runtime.LockOSThread() }
