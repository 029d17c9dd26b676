package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"spindle/internal/filecache"
)

const (
	// sampleCount is how many entries of a package directory are examined for hard links.
	sampleCount = 8

	// maxProtectedPackages is how many packages get a mount each. With more, all of node_modules gets one.
	maxProtectedPackages = 4
)

// nodeCacheNames are the entries of node_modules in which build tools write.
var nodeCacheNames = []string{".cache", ".vite", ".vite-temp", ".tmp"}

// protectHardLinks protects the package directories that pnpm, bun and uv fill with hard links into a store
// that other projects share. A mount for each linked file would cost too much for every command.
func (b *builder) protectHardLinks(project string) {
	modulesDir, exists := b.findPath(filepath.Join(project, "node_modules"))
	if exists && b.Access(modulesDir) == Write && !b.isExplicitlyWritable(modulesDir) {
		b.protectVirtualStores(modulesDir)
		b.protectLinkedPackages(modulesDir)
	}
	libraryDir := filepath.Join(project, ".venv", "lib")
	versions, _ := listNames(libraryDir, sampleCount) // most projects have none
	for _, version := range versions {
		b.protectIfHardLinked(filepath.Join(libraryDir, version, "site-packages"), func(name string) string {
			if strings.HasSuffix(name, ".dist-info") {
				return "METADATA"
			}
			return "__init__.py"
		})
	}
}

// protectVirtualStores covers the layout in which the entries of modulesDir are symlinks into a hidden directory.
func (b *builder) protectVirtualStores(modulesDir string) {
	for _, storeName := range []string{".pnpm", ".bun"} {
		b.protectIfHardLinked(filepath.Join(modulesDir, storeName), func(name string) string {
			packageName, _, _ := strings.Cut(name[1:], "@") // the name is PACKAGE@VERSION, with "+" after a scope
			return filepath.Join("node_modules", strings.ReplaceAll(name[:1]+packageName, "+", "/"), "package.json")
		})
	}
}

// protectLinkedPackages covers the layout in which each package is a directory of modulesDir.
func (b *builder) protectLinkedPackages(modulesDir string) {
	packages := findLinkedPackages(modulesDir)
	if len(packages) <= maxProtectedPackages {
		for _, dir := range packages {
			b.protectPath(dir)
		}
		return
	}
	var writableCaches []string
	for _, name := range nodeCacheNames {
		path := filepath.Join(modulesDir, name)
		if b.exists(path) && !b.readLink(path).isLink() && b.Access(path) == Write {
			writableCaches = append(writableCaches, path)
		}
	}
	b.protectPath(modulesDir)
	for _, path := range writableCaches {
		b.Rules[path] = Write
	}
}

var linkedPackageCache filecache.Cache[string, []string]

// findLinkedPackages returns the packages with a hard-linked top-level file, at most maxProtectedPackages+1 of them.
// It ignores deeper files, since npm packages such as esbuild link their own binaries within node_modules.
func findLinkedPackages(modulesDir string) []string {
	return linkedPackageCache.Get(nil, modulesDir, func(reads *filecache.Reads) (linked []string) {
		packages := listPackages(reads, modulesDir)
		if len(packages) > smallTreeDirs {
			reads = nil // the cache entry is then validated only by modulesDir and its scopes
		}
		for _, dir := range packages {
			entries, _ := reads.Dir(dir) // an unreadable directory has no samples
			files := slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return !entry.Type().IsRegular() })
			isLinked := func(entry fs.DirEntry) bool { return isHardLinked(filepath.Join(dir, entry.Name())) }
			if slices.ContainsFunc(files[:min(len(files), sampleCount)], isLinked) {
				linked = append(linked, dir)
			}
			if len(linked) > maxProtectedPackages {
				break
			}
		}
		return linked
	})
}

// listPackages returns the package directories in dir, including those in an @scope directory.
func listPackages(reads *filecache.Reads, dir string) (packages []string) {
	entries, _ := reads.Dir(dir) // an unreadable directory has no packages
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case !entry.IsDir() || strings.HasPrefix(entry.Name(), "."):
		case strings.HasPrefix(entry.Name(), "@"):
			packages = append(packages, listPackages(reads, path)...)
		default:
			packages = append(packages, path)
		}
	}
	return packages
}

func isHardLinked(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular() && info.Sys().(*syscall.Stat_t).Nlink > 1
}

// protectIfHardLinked protects dir if a sampled file has several links. getSamplePath returns a path below the named entry.
func (b *builder) protectIfHardLinked(dir string, getSamplePath func(name string) string) {
	names, _ := listNames(dir, sampleCount) // an unreadable directory has no samples
	for _, name := range names {
		if isHardLinked(filepath.Join(dir, name, getSamplePath(name))) {
			b.protectPath(dir)
			return
		}
	}
}
