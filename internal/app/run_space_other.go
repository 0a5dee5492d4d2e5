//go:build !linux

package app

func isMemoryBacked(string) bool { return false }
