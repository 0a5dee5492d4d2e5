package app

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"time"

	"qfs/fs"
	"qfs/internal/export"
	"qfs/internal/synth"
	"qfs/views"
)

var demoModelSize = synth.Size{Layers: 2, Hidden: 1024, Intermediate: 512, Experts: 16, Vocabulary: 1024}

// DemoReporter receives the result of each step of [RunDemo].
type DemoReporter interface {
	ReportCheckpoint(directory string, tensorCount int, sizeBytes int64)
	ReportMount(mountpoint string)
	// ReportExportFallback is called instead of ReportMount if mounting fails.
	ReportExportFallback(mountErr error)
	// ReportView is called after all bytes of view were read or exported.
	ReportView(view *views.View, elapsed time.Duration)
}

// RunDemo generates a checkpoint in a temporary directory, reads all default
// views through a mount, and removes the directory. Without FUSE it exports them.
func RunDemo(ctx context.Context, reporter DemoReporter, errorLog *log.Logger) error {
	ctx, stop := signal.NotifyContext(ctx, stopSignals...)
	defer stop()
	catchSIGPIPE() // The cleanup must also run if stdout is a closed pipe.
	directory, err := os.MkdirTemp("", "qfs-demo-")
	if err != nil {
		return err
	}
	err = runDemoSteps(ctx, directory, reporter, errorLog)
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	return errors.Join(err, os.RemoveAll(directory))
}

func runDemoSteps(ctx context.Context, directory string, reporter DemoReporter, errorLog *log.Logger) error {
	sourceDirectory, viewsDirectory := filepath.Join(directory, "source"), filepath.Join(directory, "views")
	checkpoint := synth.MoE(demoModelSize).WithShardCount(2)
	if err := checkpoint.Write(sourceDirectory); err != nil {
		return err
	}
	reporter.ReportCheckpoint(sourceDirectory, len(checkpoint.Tensors), checkpoint.Size())

	mount, err := PrepareMount(ctx, sourceDirectory, new(MountOptions), errorLog)
	if err != nil {
		return err
	}
	defer mount.Close()
	if err = fs.CheckAvailable(); err == nil {
		err = mount.startServer(viewsDirectory)
	}
	if err != nil {
		reporter.ReportExportFallback(err)
		return timeViews(mount.Views, reporter, func(view *views.View) error {
			_, err := export.Run(ctx, view, viewsDirectory, export.Options{})
			return errors.Join(err, os.RemoveAll(viewsDirectory))
		})
	}
	reporter.ReportMount(viewsDirectory)
	err = timeViews(mount.Views, reporter, func(view *views.View) error {
		// Read from a child process: a process that reads its own mount can deadlock.
		reader := exec.CommandContext(ctx, "sh", "-c", `exec cat "$0"/*`, filepath.Join(viewsDirectory, view.Name()))
		reader.Stderr = errorLog.Writer()
		return reader.Run()
	})
	return errors.Join(err, mount.stopServer(catchSignals(stopSignals...)))
}

func timeViews(demoViews []*views.View, reporter DemoReporter, readView func(*views.View) error) error {
	for _, view := range demoViews {
		startTime := time.Now()
		if err := readView(view); err != nil {
			return fmt.Errorf("%s: %w", view.Name(), err)
		}
		reporter.ReportView(view, time.Since(startTime))
	}
	return nil
}
