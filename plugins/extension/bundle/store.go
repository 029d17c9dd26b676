package bundle

import (
	"cmp"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"spindle/internal/filecache"
	"spindle/plugins/extension/confine"
)

// defaultVersion is the directory name of a bundle whose manifest has no version.
const defaultVersion = "local"

// Store holds the installed bundles, in the same directory layout as Codex.
type Store struct {
	Dir string // $CODEX_HOME/plugins

	installed    filecache.Cache[ID, result[*Bundle]]
	fingerprints filecache.Cache[confine.Root, result[string]]
}

type result[T any] struct {
	value T
	err   error
}

// GetDir returns the directory that contains the installed version of the bundle id.
func (s *Store) GetDir(id ID) string { return filepath.Join(s.Dir, "cache", id.Marketplace, id.Name) }

// LoadInstalled returns the installed copy of the bundle id, or nil if there is none.
func (s *Store) LoadInstalled(id ID) (*Bundle, error) {
	loaded := s.installed.Get(nil, id, func(reads *filecache.Reads) (loaded result[*Bundle]) {
		entries, err := reads.Dir(s.GetDir(id))
		if !filecache.Missing(err) {
			loaded.err = err
		}
		var versions []string
		for _, entry := range entries {
			if entry.IsDir() && CheckName("", entry.Name()) == nil {
				versions = append(versions, entry.Name())
			}
		}
		if len(versions) > 0 {
			loaded.value, loaded.err = s.Load(reads, id, filepath.Join(s.GetDir(id), slices.MaxFunc(versions, compareVersions)))
		}
		return loaded
	})
	return loaded.value, loaded.err
}

// compareVersions compares dotted numbers and sorts defaultVersion last. Spindle installs one version, but Codex may leave
// several.
func compareVersions(a, b string) int {
	parseVersion := func(version string) (parts []int) {
		if version == defaultVersion {
			return []int{math.MaxInt}
		}
		for part := range strings.SplitSeq(version, ".") {
			number, _ := strconv.Atoi(part) // a non-numeric part counts as 0
			parts = append(parts, number)
		}
		return parts
	}
	return cmp.Or(slices.Compare(parseVersion(a), parseVersion(b)), strings.Compare(a, b))
}
