// Package app implements the commands of qfs, without flag parsing or output
// formatting. It opens sources, sets memory limits and manages mounts.
//
// Debug records go to the logger of the context; see [qfs/internal/logging].
package app
