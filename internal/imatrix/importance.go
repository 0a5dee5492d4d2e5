package imatrix

import (
	"math"
	"slices"
)

// The bounds of a column's importance, relative to the median. The lower one keeps a column
// that the calibration text did not activate, and the upper one keeps weighted sums finite.
const (
	minImportance = 1e-4
	maxImportance = 1e8
)

// FindMedian returns the upper median of the positive values, of which there must be one.
func FindMedian(values []float64) float64 {
	positives := slices.DeleteFunc(slices.Clone(values), func(value float64) bool { return value <= 0 })
	middle := len(positives) / 2
	// This is quickselect: a sort would take a tenth of the time to convert a small expert.
	for low, high := 0, len(positives)-1; low < high; {
		pivot, left, right := positives[middle], low, high
		for left <= right {
			for positives[left] < pivot {
				left++
			}
			for positives[right] > pivot {
				right--
			}
			if left <= right {
				positives[left], positives[right] = positives[right], positives[left]
				left, right = left+1, right-1
			}
		}
		if right < middle {
			low = left
		}
		if middle < left {
			high = right
		}
	}
	return positives[middle]
}

// ComputeImportance returns the weight of each column's squared error, from its mean squared input.
func ComputeImportance(meanSquares []float64) []float32 {
	// Scaling by a power of two leaves the ratios exact.
	median, exponent := math.Frexp(FindMedian(meanSquares))
	scale := math.Ldexp(1, -exponent)
	importance := make([]float32, len(meanSquares))
	for column, value := range meanSquares {
		importance[column] = float32(min(max(value*scale, minImportance*median), maxImportance*median))
	}
	return importance
}
