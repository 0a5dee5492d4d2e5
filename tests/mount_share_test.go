//go:build linux

package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"qfs/internal/hub/hubtest"
	"qfs/internal/synth"
)

const sharedGroupID = 4321

var groupMember = account{&syscall.Credential{Uid: 4322, Gid: 4322, Groups: []uint32{sharedGroupID}}}

func (a account) canRead(path string) bool { return a.newCommand("head", "-c1", path).Run() == nil }

func TestMountIsPrivateByDefault(t *testing.T) {
	requireRoot(t)
	m := mountQFS(t, writeTinyModel(t))
	if !currentUser.canRead(m.getShardPath()) || nobody.canRead(m.getShardPath()) || nobody.newCommand("ls", m.mountpoint).Run() == nil {
		t.Error("expected only root to have access to the mount")
	}
}

func TestAllowOtherGrantsAccessOnlyToReadersOfTheSource(t *testing.T) {
	requireRoot(t)
	for name, test := range map[string]struct {
		script                       string
		nobodyCanRead, memberCanRead bool
	}{
		"public":                  {"true", true, true},
		"private shard":           {"chmod 600 model/model.safetensors", false, false},
		"private ancestor":        {"chmod 700 .", false, false},
		"group-readable ancestor": {"chgrp 4321 . && chmod 750 .", false, true},
		"group-readable shard":    {"chgrp 4321 model/model.safetensors && chmod 640 model/model.safetensors", false, true},
		"group denied":            {"chgrp 4321 model/model.safetensors && chmod 604 model/model.safetensors", false, false},
		"owned by another user":   {"chown -R 65534 . && chmod 700 .", true, false},
	} {
		t.Run(name, func(t *testing.T) {
			parent := writePublicModel(t, synth.Llama(synth.Tiny))
			setupCommand := exec.Command("sh", "-c", "mkdir -m 755 model && mv *.* model && "+test.script)
			setupCommand.Dir = parent
			startProcess(t, setupCommand).requireSuccess(t)
			m := mountQFS(t, parent+"/model", "--allow-other")
			m.readRange(t, 0, 1) // cached pages must not bypass the permission check
			for user, expected := range map[account]bool{nobody: test.nobodyCanRead, groupMember: test.memberCanRead} {
				actual := user.canRead(m.getShardPath())
				if actual != expected || user.canRead(m.path(".qfs/source.tsv")) != expected {
					t.Errorf("user %d can read: %v", user.credential.Uid, actual)
				}
				if actual && !user.canRead(filepath.Join(parent, "model", mountedShard)) {
					t.Errorf("user %d can read the mount but not the source", user.credential.Uid)
				}
			}
		})
	}
}

func TestAllowOtherKeepsAPrivateReferencePrivate(t *testing.T) {
	requireRoot(t)
	reference := writePublicModel(t, synth.Llama(synth.Tiny).BlockFP8())
	requireNoError(t, os.Chmod(reference, 0o700))
	config := mountQFS(t, writeTinyModel(t), "--like", reference, "--allow-other").path("like", "config.json")
	if !currentUser.canRead(config) || nobody.canRead(config) {
		t.Error("expected only root to have access to the mount")
	}
	requireCommandRejected(t, "never writes into", "export", writeTinyModel(t), filepath.Join(reference, "out"), "--like", reference)
}

func TestAllowOtherAppliesALaterChmod(t *testing.T) {
	requireRoot(t)
	source := writeTinyModel(t)
	m := mountQFS(t, source, "--allow-other")
	if !nobody.canRead(m.getShardPath()) {
		t.Fatal("a public source is not shared")
	}
	requireNoError(t, os.Chmod(source, 0o700))
	waitUntil(t, "the mount denies access to other users", func() bool { return !nobody.canRead(m.getShardPath()) })
	m.readRange(t, 0, 1)
}

func TestAllowOtherRejectsRepositoriesThatRequireAToken(t *testing.T) {
	requireRoot(t)
	source := writeTinyModel(t)
	for name, options := range map[string]hubtest.Options{
		"public":  {},
		"private": {Token: "secret"},
		"gated":   {Token: "secret", Gated: true},
	} {
		t.Run(name, func(t *testing.T) {
			hub, err := hubtest.Start(source, options)
			requireNoError(t, err)
			t.Cleanup(hub.Close)
			for _, setting := range append(hub.GetEnvironment(t.TempDir()), "HF_TOKEN="+options.Token) {
				variable, value, _ := strings.Cut(setting, "=")
				t.Setenv(variable, value)
			}
			if options.Token != "" {
				requireCommandRejected(t, "only public repositories", "mount", hubtest.Spec, currentUser.makeMountpoint(t), "--allow-other")
				mountQFS(t, hubtest.Spec).readRange(t, 0, 1)
			} else if !nobody.canRead(mountQFS(t, hubtest.Spec, "--allow-other").getShardPath()) {
				t.Error("a public repository is not shared")
			}
		})
	}
}
