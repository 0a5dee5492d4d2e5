package app

import (
	"slices"
	"testing"
	"testing/fstest"
)

func TestWeightFilesAreListedInLoaderOrder(t *testing.T) {
	expected := []string{"model-2-of-10.safetensors", "model-10-of-10.safetensors", "model.gguf"}
	view := fstest.MapFS{"config.json": {}, "tokenizer.json": {}}
	for _, name := range expected {
		view[name] = &fstest.MapFile{}
	}
	if actual, err := listWeightFiles(view); err != nil || !slices.Equal(actual, expected) {
		t.Errorf("got %v, %v; expected %v", actual, err, expected)
	}
}

func TestPrefetchWindowLeavesRoomForTheSource(t *testing.T) {
	const gib = 1 << 30
	for _, test := range []struct{ viewBytes, sourceBytes, availableBytes, expected int64 }{
		{gib, 2 * gib, 4 * gib, gib},
		{gib, 2 * gib, 2 * gib, gib / 4},
		{64 * gib, 0, 16 * gib, 4 * gib},
		{gib, 2 * gib, 0, minPrefetchWindowBytes},
	} {
		if actual := choosePrefetchWindow(test.viewBytes, test.sourceBytes, test.availableBytes); actual != test.expected {
			t.Errorf("%+v: got %d", test, actual)
		}
	}
}

func TestAvailableMemoryIsReadFromProcAndBothCgroupVersions(t *testing.T) {
	root := fstest.MapFS{
		"proc/meminfo":                         {Data: []byte("MemTotal:   900 kB\nMemAvailable:   700 kB\n")},
		"sys/fs/cgroup/job/memory.stat":        {Data: []byte("anon 100\nfile 9000\nshmem 20\ninactive_anon 7\n")},
		"sys/fs/cgroup/memory/job/memory.stat": {Data: []byte("cache 9000\nrss 300\nrss_huge 7\nshmem 40\n")},
	}
	if actual := readAvailableMemory(root); actual != 700<<10 {
		t.Errorf("got %d available bytes", actual)
	}
	for memberships, expected := range map[string]int64{"0::/job\n": 120, "5:cpu:/job\n4:memory:/job\n0::/\n": 340, "0::/missing\n": 0, "": 0} {
		root["proc/self/cgroup"] = &fstest.MapFile{Data: []byte(memberships)}
		if actual := readCgroupAnonymousBytes(root); actual != expected {
			t.Errorf("%q: got %d anonymous bytes, expected %d", memberships, actual, expected)
		}
	}
}
