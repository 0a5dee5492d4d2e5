//go:build !linux

package source

func adviseWillNeed(int, int64, int64) error { return nil }
func hasStableInodes(int) bool               { return true }
func skipsMmapTimestamps(int) bool           { return false }

// writeWatcher is a stub for systems without inotify.
type writeWatcher struct{}

func (*writeWatcher) addWatch(int) int                     { return 0 }
func (*writeWatcher) wasWritten(int) (written, known bool) { return false, false }
func (*writeWatcher) close() error                         { return nil }
