package tests

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// mountTempFilesystem runs mount(8) with args on a temporary directory, and unmounts it after the test.
func mountTempFilesystem(t *testing.T, args ...string) (mountpoint string) {
	t.Helper()
	mountpoint = t.TempDir()
	if output, err := exec.CommandContext(t.Context(), "mount", append(args, mountpoint)...).CombinedOutput(); err != nil {
		skipOutsideCI(t, fmt.Sprintf("cannot mount %v: %v: %s", args, err, output))
	}
	t.Cleanup(func() { _ = unix.Unmount(mountpoint, unix.MNT_DETACH) })
	return mountpoint
}

// newXFSImage returns the path of an empty XFS image with reflink support.
func newXFSImage(t *testing.T) string {
	t.Helper()
	image := filepath.Join(t.TempDir(), "xfs.img")
	mkfs := exec.CommandContext(t.Context(), "mkfs.xfs", "-q", "-m", "reflink=1", "-d", "file,size=320m,name="+image)
	if output, err := mkfs.CombinedOutput(); err != nil {
		skipOutsideCI(t, fmt.Sprintf("cannot create an XFS image (install xfsprogs): %v: %s", err, output))
	}
	return image
}

func TestExportChecksFreeSpaceFirst(t *testing.T) {
	job := newTinyExportJob(t)
	job.outputDirectory = filepath.Join(mountTempFilesystem(t, "-t", "tmpfs", "-o", "size=512k", "tmpfs"), "out")
	if job.runAndExpect(2, "not enough space"); job.outputExists("") {
		t.Error("the rejected export did not remove its output directory")
	}
}

func TestExportResumesAfterFullDisk(t *testing.T) {
	job := newTinyExportJob(t)
	// The free-space check counts only bytes, so inode exhaustion fails the export midway.
	disk := mountTempFilesystem(t, "-t", "tmpfs", "-o", "nr_inodes=8", "tmpfs")
	job.outputDirectory = filepath.Join(disk, "out")
	expected := job.computeReferenceDigests()
	if job.runAndExpect(2, "no space left on device; free disk space and rerun the command"); job.requireConsistentOutput(expected) {
		t.Fatal("config.json exists after a failed export")
	}
	job.requireNoError(unix.Mount("", disk, "", unix.MS_REMOUNT, "nr_inodes=100"))
	job.runAndExpect(0, "is complete")
	job.requireDigests(job.outputDirectory, expected)
}

func TestExportWithoutDirectWritesOrLinks(t *testing.T) {
	job := newLargeExportJob(t)
	// ramfs supports neither O_DIRECT nor fallocate, and statfs reports a size of 0.
	job.view, job.outputDirectory = "bf16", mountTempFilesystem(t, "-t", "ramfs", "ramfs")
	job.runAndExpect(0, "(wrote ", "--hardlink")
	job.requireDigests(job.outputDirectory, job.computeReferenceDigests())
}

func TestExportRejectsBindMountOfSource(t *testing.T) {
	job := newTinyExportJob(t)
	subdirectory := filepath.Join(job.source, "inner")
	job.requireNoError(os.Mkdir(subdirectory, 0o750))
	job.outputDirectory = mountTempFilesystem(t, "--bind", subdirectory)
	job.runAndExpect(2, "overlaps the source")
}

func TestExportClonesUnchangedShards(t *testing.T) {
	job := newLargeExportJob(t)
	job.view = "bf16"
	expected, disk := job.computeReferenceDigests(), mountTempFilesystem(t, "-o", "loop", newXFSImage(t))
	job.requireNoError(os.CopyFS(filepath.Join(disk, "source"), os.DirFS(job.source)))
	job.source, job.outputDirectory = filepath.Join(disk, "source"), filepath.Join(disk, "out")

	// Leave 8 MiB free, so that copying the 38 MB source instead of cloning it fails.
	var stat unix.Statfs_t
	paddingFile, err := os.Create(filepath.Join(disk, "filler"))
	job.requireNoError(err, unix.Statfs(disk, &stat))
	job.requireNoError(unix.Fallocate(int(paddingFile.Fd()), 0, 0, int64(stat.Bavail)*stat.Frsize-8<<20), paddingFile.Close())

	job.runAndExpect(0, "cloned")
	job.requireDigests(job.outputDirectory, expected)
}

// simulatePowerLoss shuts down the XFS filesystem at mountpoint and discards unflushed writes.
func (j exportJob) simulatePowerLoss(mountpoint string) {
	j.Helper()
	const shutdownIoctl, withoutLogFlush = 0x8004587d, 2 // XFS_IOC_GOINGDOWN
	root, err := os.Open(mountpoint)
	j.requireNoError(err)
	j.requireNoError(unix.IoctlSetPointerInt(int(root.Fd()), shutdownIoctl, withoutLogFlush), root.Close())
}

func TestExportResumesAfterPowerLoss(t *testing.T) {
	job, image := newLargeExportJob(t), newXFSImage(t)
	for index := range 200 { // Enough small files to trigger the batched sync.
		job.requireNoError(os.WriteFile(filepath.Join(job.source, fmt.Sprintf("note-%d.txt", index)), []byte("text"), 0o600))
	}
	expected, disk := job.computeReferenceDigests(), mountTempFilesystem(t, "-o", "loop", image)
	job.outputDirectory = filepath.Join(disk, "out")
	remount := func() {
		job.requireNoError(unix.Unmount(disk, 0))
		job.requireNoError(exec.CommandContext(t.Context(), "mount", "-o", "loop", image, disk).Run())
	}

	start := time.Now()
	job.runAndExpect(0, "is complete")
	duration := time.Since(start)
	job.simulatePowerLoss(disk)
	if remount(); !job.requireConsistentOutput(expected) {
		t.Fatal("a completed export did not persist across the power loss")
	}
	job.requireDigests(job.outputDirectory, expected)

	random := rand.New(rand.NewPCG(7, 7))
	for range max(*exportKillCount/4, 1) {
		job.requireNoError(os.RemoveAll(job.outputDirectory), syncFilesystem(disk))
		cmd, _ := job.startExport()
		job.waitForRandomStage(random, duration)
		job.simulatePowerLoss(disk)
		_ = cmd.Wait()
		remount()
		job.requireConsistentOutput(expected)
		job.runAndExpect(0, "is complete")
		job.requireDigests(job.outputDirectory, expected)
	}
}

func syncFilesystem(path string) error {
	directory, err := os.Open(path)
	if err != nil {
		return err
	}
	defer directory.Close()
	return unix.Syncfs(int(directory.Fd()))
}
