//go:build linux

package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A conversion is an input checkpoint and the view to apply to it.
type conversion struct {
	input string
	// view is a built-in view, or the name of a file in recipes/.
	view  string
	flags []string
	// referenceInput, if set, is the input passed to --like, which replaces --view.
	referenceInput string
	// adapterInput, if set, is the input passed to --lora.
	adapterInput string
	// usesImatrix passes the input's synthetic importance matrix to --imatrix.
	usesImatrix bool
	// kernels is QFS_KERNELS, or empty for the fastest kernels that the CPU supports.
	kernels   string
	coldCache bool
	// serverEnv is an environment assignment for a mount's server, or empty.
	serverEnv string
}

func (c conversion) String() string {
	name := strings.Join(append([]string{c.input, "to", c.view}, c.flags...), " ")
	if c.adapterInput != "" {
		name += " with " + c.adapterInput
	}
	if c.usesImatrix {
		name += " --imatrix"
	}
	if c.kernels != "" {
		name += ", " + c.kernels
	}
	if c.coldCache {
		name += ", cold disk"
	}
	return name
}

func (c conversion) getKernelEnv() string {
	if c.kernels == "" {
		return ""
	}
	return "QFS_KERNELS=" + c.kernels
}

// prepareConversion warms or evicts the page cache for a timed run of c. It returns
// the source directory and the qfs flags that select the view.
func (b *bench) prepareConversion(c conversion) (source string, flags []string, err error) {
	if source, err = b.ensureInput(c.input); err != nil {
		return "", nil, err
	}
	flags = []string{"--view", ""}
	if c.referenceInput != "" {
		flags[0] = "--like"
		flags[1], err = b.ensureInput(c.referenceInput)
	} else {
		flags[1], err = b.resolveRecipe(c.view)
	}
	if c.usesImatrix && err == nil {
		var directory string
		directory, err = b.ensureInput(c.input + imatrixSuffix)
		flags = append(flags, "--imatrix", filepath.Join(directory, imatrixFileName))
	}
	switch {
	case strings.HasPrefix(c.input, "deepseek-v3"), c.input == "huge-tensor": // Sparse files have no data to cache.
	case c.coldCache:
		err = errors.Join(err, evictPageCache(source))
	default:
		err = errors.Join(err, warmPageCache(source))
	}
	adapterFlags, adapterErr := b.prepareAdapter(c)
	return source, slices.Concat(flags, adapterFlags, c.flags), errors.Join(err, adapterErr, b.syncAndPrefaultMemory())
}

// resolveRecipe returns the --view argument: a built-in view name, or the path of a world-readable copy of the recipe file.
func (b *bench) resolveRecipe(view string) (string, error) {
	text, err := os.ReadFile("tests/bench/recipes/" + view + ".yaml")
	if errors.Is(err, os.ErrNotExist) {
		return view, nil
	}
	path := b.getWorkPath(view + ".yaml")
	return path, errors.Join(err, os.WriteFile(path, text, 0o644))
}

// newExportJob exports c to the directory "out". Bytes is the larger of the source and output sizes.
func (b *bench) newExportJob(c conversion) job {
	return func() (measurement, error) {
		if err := os.RemoveAll(b.getWorkPath("out")); err != nil {
			return measurement{}, err
		}
		source, flags, err := b.prepareConversion(c)
		if err != nil {
			return measurement{}, err
		}
		sample, err := timeCommand(withEnv(c.getKernelEnv(), b.newQFSCommand(append([]string{"export", source, b.getWorkPath("out")}, flags...)...)), 0)
		if err != nil {
			return measurement{}, err
		}
		_, sample.Bytes, err = selectLargerCheckpoint(source, b.getWorkPath("out"))
		return sample, err
	}
}

func selectLargerCheckpoint(a, b string) (directory string, size int64, err error) {
	sizeA, errA := sumShardSizes(a)
	sizeB, errB := sumShardSizes(b)
	if sizeB > sizeA {
		a = b
	}
	return a, max(sizeA, sizeB), errors.Join(errA, errB)
}

// newCopyJob is the export baseline: it copies the larger of c's source and the most recent export.
func (b *bench) newCopyJob(c conversion) job {
	return func() (measurement, error) {
		source, err := b.ensureInput(c.input)
		if err != nil {
			return measurement{}, err
		}
		directory, _, err := selectLargerCheckpoint(source, b.getWorkPath("out"))
		if err != nil {
			return measurement{}, err
		}
		prepareCache := warmPageCache
		if c.coldCache {
			prepareCache = evictPageCache
		}
		if err := errors.Join(os.RemoveAll(b.getWorkPath("copy")), prepareCache(directory), b.syncAndPrefaultMemory()); err != nil {
			return measurement{}, err
		}
		// -L dereferences the symlinks in a Hub snapshot.
		const script = `cp -rL --reflink=never --sparse=never "$0" "$1" && sync`
		sample, err := timeCommand(exec.Command("sh", "-c", script, directory, b.getWorkPath("copy")), 0)
		return sample, errors.Join(err, os.RemoveAll(b.getWorkPath("copy")))
	}
}

// newConversionJob times the result of newCommand, which receives the source and flags of c.
func (b *bench) newConversionJob(c conversion, maxExitCode int, newCommand func(source string, flags []string) *exec.Cmd) job {
	return func() (measurement, error) {
		source, flags, err := b.prepareConversion(c)
		if err != nil {
			return measurement{}, err
		}
		sample, err := timeCommand(withEnv(c.getKernelEnv(), newCommand(source, flags)), maxExitCode)
		if err == nil {
			sample.Bytes, err = sumShardSizes(source)
		}
		return sample, err
	}
}

// newAPIJob converts c in memory through the Go API, on coreCount cores, or on all if coreCount is 0.
func (b *bench) newAPIJob(c conversion, coreCount int) job {
	return b.newConversionJob(c, 0, func(source string, flags []string) *exec.Cmd {
		cmd := b.newChildCommand(append([]string{"api", source}, flags...)...)
		if coreCount > 0 {
			cmd = exec.Command("taskset", append([]string{"-c", "0-" + strconv.Itoa(coreCount-1)}, cmd.Args...)...)
		}
		return cmd
	})
}

// newCommandJob times the result of newCommand, with the named inputs in the page cache.
func (b *bench) newCommandJob(names []string, maxExitCode int, newCommand func(directories []string) *exec.Cmd) job {
	return func() (measurement, error) {
		var directories []string
		var totalBytes int64
		for _, name := range names {
			directory, err := b.ensureInput(name)
			if err != nil {
				return measurement{}, err
			}
			size, err := sumShardSizes(directory)
			if err := errors.Join(err, warmPageCache(directory)); err != nil {
				return measurement{}, err
			}
			directories, totalBytes = append(directories, directory), totalBytes+size
		}
		if err := b.syncAndPrefaultMemory(); err != nil {
			return measurement{}, err
		}
		sample, err := timeCommand(newCommand(directories), maxExitCode)
		sample.Bytes = totalBytes
		return sample, err
	}
}

func (b *bench) newCatJob(names ...string) job {
	return b.newCommandJob(names, 0, func(directories []string) *exec.Cmd {
		cmd := exec.Command("cat")
		for _, directory := range directories {
			cmd.Args = append(cmd.Args, listShards(directory)...)
		}
		return cmd
	})
}

func (b *bench) newDiffJob(names []string, flags ...string) job {
	return b.newCommandJob(names, 1, func(directories []string) *exec.Cmd {
		return b.newQFSCommand(append(append([]string{"diff"}, directories...), flags...)...)
	})
}

func (b *bench) newPlanJob(input string, flags ...string) job {
	return func() (measurement, error) {
		source, _, err := b.prepareConversion(conversion{input: input})
		if err != nil {
			return measurement{}, err
		}
		return timeCommand(b.newQFSCommand(append([]string{"plan", source}, flags...)...), 0)
	}
}
