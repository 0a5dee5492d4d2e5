package fs_test

import (
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"testing"

	"qfs/fs"
)

// TestMain skips Example if FUSE is unavailable, because an example cannot call
// t.Skip. In CI the example always runs.
func TestMain(m *testing.M) {
	flag.Parse()
	if err := fs.CheckAvailable(); err != nil && os.Getenv("CI") == "" {
		fmt.Println("skipping Example:", err)
		skipPattern := strings.TrimPrefix(flag.Lookup("test.skip").Value.String()+"|^Example$", "|")
		if err := flag.Set("test.skip", skipPattern); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}
