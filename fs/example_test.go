package fs_test

import (
	"log"
	"os"
	"os/exec"
	"testing/fstest"

	"qfs/fs"
)

// Mount a tree, read it from another process, and unmount it.
func Example() {
	mountpoint, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	tree := fstest.MapFS{"config.json": {Data: []byte("{}\n")}}
	server, err := fs.Mount(mountpoint, tree, fs.Options{})
	if err != nil {
		log.Fatal(err)
	}

	reader := exec.Command("cat", mountpoint+"/config.json")
	reader.Stdout = os.Stdout
	if err := reader.Run(); err != nil {
		log.Print(err)
	}

	if _, err := server.Unmount(); err != nil {
		log.Fatal(err)
	}
	<-server.Done()
	_ = os.Remove(mountpoint)
	// Output: {}
}
