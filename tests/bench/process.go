//go:build linux

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// nobodyID is the UID and GID of unprivileged runs.
const nobodyID = 65534

func withEnv(assignment string, cmd *exec.Cmd) *exec.Cmd {
	if assignment != "" {
		cmd.Env = append(cmd.Environ(), assignment)
	}
	return cmd
}

// An account is the user that a FUSE server and its readers run as.
type account string

const (
	rootAccount account = "root"
	userAccount account = "user"
)

func (a account) setCredentials(cmd *exec.Cmd) *exec.Cmd {
	// Pdeathsig stops the FUSE server if the benchmark is killed.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if a == userAccount {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobodyID, Gid: nobodyID}
		cmd.Dir = "/"
	}
	return cmd
}

func wrapCommandError(cmd *exec.Cmd, err error, stderr string) error {
	return fmt.Errorf("%s: %w\n%s", cmd, err, stderr[max(0, len(stderr)-1500):])
}

func captureOutput(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", wrapCommandError(cmd, err, stderr.String())
	}
	return string(stdout), nil
}

// getResourceUsage returns the CPU time and peak RSS of cmd, which must have exited.
func getResourceUsage(cmd *exec.Cmd) measurement {
	state := cmd.ProcessState
	return measurement{
		CPUSeconds: (state.UserTime() + state.SystemTime()).Seconds(),
		PeakBytes:  state.SysUsage().(*syscall.Rusage).Maxrss << 10,
	}
}

// timeCommand runs cmd and measures it. Exit codes up to maxExitCode count as success.
func timeCommand(cmd *exec.Cmd, maxExitCode int) (measurement, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	start := time.Now()
	err := cmd.Run()
	seconds := time.Since(start).Seconds()
	if code := cmd.ProcessState.ExitCode(); code < 0 || code > maxExitCode {
		return measurement{}, wrapCommandError(cmd, err, stderr.String())
	}
	sample := getResourceUsage(cmd)
	sample.Seconds = seconds
	return sample, nil
}

// decodeOutput runs cmd, measures it, and decodes its stdout as JSON into output.
func decodeOutput(cmd *exec.Cmd, output any) (measurement, error) {
	var stdout bytes.Buffer
	cmd.Stdout = &stdout
	sample, err := timeCommand(cmd, 0)
	if err != nil {
		return measurement{}, err
	}
	return sample, json.Unmarshal(stdout.Bytes(), output)
}

// runSelfTimedCommand runs cmd, and parses the last token of its stdout as the elapsed seconds.
func runSelfTimedCommand(cmd *exec.Cmd) (measurement, error) {
	stdout, err := captureOutput(cmd)
	if err != nil {
		return measurement{}, err
	}
	stdout = strings.TrimSpace(stdout)
	sample := getResourceUsage(cmd)
	sample.Seconds, err = strconv.ParseFloat(stdout[strings.LastIndexAny(stdout, " \n")+1:], 64)
	return sample, err
}

// runWithServer starts a FUSE server, calls measure after its first line of output, and stops it.
// It returns the result of measure, with the server's CPU time and peak RSS.
func runWithServer(server *exec.Cmd, measure job) (measurement, error) {
	var stderr strings.Builder
	server.Stderr = &stderr
	stdout, err := server.StdoutPipe()
	if err != nil {
		return measurement{}, err
	}
	if err := server.Start(); err != nil {
		return measurement{}, err
	}
	var sample measurement
	if _, err = bufio.NewReader(stdout).ReadString('\n'); err == nil {
		sample, err = measure()
	}
	_ = server.Process.Signal(syscall.SIGTERM) // Wait reports the exit status.
	_, _ = io.Copy(io.Discard, stdout)
	if waitErr := server.Wait(); waitErr != nil {
		err = errors.Join(err, wrapCommandError(server, waitErr, stderr.String()))
	}
	serverUsage := getResourceUsage(server)
	sample.CPUSeconds, sample.PeakBytes = serverUsage.CPUSeconds, serverUsage.PeakBytes
	return sample, err
}
