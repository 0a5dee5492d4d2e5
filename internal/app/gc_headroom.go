package app

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// minGCPercent is lower than the default, which would double a heap of long-lived
	// headers, tokens and extents. That exceeds 256 MiB for the largest models.
	minGCPercent = 20
	maxGCPercent = 400
	// gcHeadroomBytes keeps a small heap from being collected after every megabyte.
	gcHeadroomBytes = 16 << 20
)

// computeGCPercent returns the GOGC at which a heap of liveBytes grows by gcHeadroomBytes.
func computeGCPercent(liveBytes uint64) int {
	return int(min(max(100*gcHeadroomBytes/max(liveBytes, 1), minGCPercent), maxGCPercent))
}

// limitGCHeadroom sets GOGC from the size of the live heap, now and after each collection.
func limitGCHeadroom() {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(samples)
	debug.SetGCPercent(computeGCPercent(samples[0].Value.Uint64()))
	runtime.AddCleanup(new(*byte), func(struct{}) { limitGCHeadroom() }, struct{}{})
}
