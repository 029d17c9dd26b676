// Package market reads marketplaces, which are lists of bundles, and fetches
// them and their bundles with git.
package market

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"spindle/internal/filecache"
	"spindle/plugins/extension/bundle"
	"spindle/plugins/extension/confine"
	"spindle/sdk/protocol"
)

// manifestPaths are the supported locations of marketplace.json, relative to the marketplace root.
var manifestPaths = [...]string{".agents/plugins/marketplace.json", ".claude-plugin/marketplace.json"}

// Marketplace is a marketplace.json.
type Marketplace struct {
	Path      string
	Name      string
	Interface *protocol.MarketplaceInterface
	Entries   []Entry

	// EntryErrors maps the name of each invalid entry to its error.
	EntryErrors map[string]error
}

// Entry is a bundle that a marketplace lists.
type Entry struct {
	ID       bundle.ID
	Source   protocol.PluginSource
	Install  protocol.PluginInstallPolicy
	Auth     protocol.PluginAuthPolicy
	Category *string

	// Manifest is nil unless the source is a local directory with a valid manifest.
	Manifest *bundle.Manifest
}

type marketplaceFile struct {
	Name      string                         `json:"name"`
	Interface *protocol.MarketplaceInterface `json:"interface"`
	Plugins   []struct {
		Name     string       `json:"name"`
		Source   protocol.Raw `json:"source"`
		Category *string      `json:"category"`
		Policy   struct {
			Installation   protocol.PluginInstallPolicy `json:"installation"`
			Authentication protocol.PluginAuthPolicy    `json:"authentication"`
		} `json:"policy"`
	} `json:"plugins"`
}

// ErrNoManifest reports a directory that contains no marketplace.json.
var ErrNoManifest = errors.New("marketplace root does not contain a supported manifest")

// Reader reads marketplaces and caches each until its files change.
type Reader struct {
	cache filecache.Cache[string, cachedMarketplace]
}

type cachedMarketplace struct {
	marketplace *Marketplace
	err         error
}

// ReadRoot reads the marketplace in the directory root.
func (r *Reader) ReadRoot(root string) (*Marketplace, error) {
	var reads *filecache.Reads
	for _, manifestPath := range manifestPaths {
		if path := filepath.Join(root, manifestPath); reads.IsFile(path) {
			return r.ReadFile(path)
		}
	}
	return nil, fmt.Errorf("invalid marketplace file `%s`: %w", root, ErrNoManifest)
}

// ReadFile reads the marketplace whose marketplace.json is at path.
func (r *Reader) ReadFile(path string) (*Marketplace, error) {
	cached := r.cache.Get(nil, path, func(reads *filecache.Reads) cachedMarketplace {
		marketplace, err := readMarketplace(reads, path)
		if filecache.Missing(err) {
			err = fmt.Errorf("marketplace file `%s` does not exist", path)
		} else if err != nil {
			err = fmt.Errorf("invalid marketplace file `%s`: %s", path, strings.TrimPrefix(err.Error(), path+": "))
		}
		return cachedMarketplace{marketplace, err}
	})
	return cached.marketplace, cached.err
}

func readMarketplace(reads *filecache.Reads, path string) (*Marketplace, error) {
	var file marketplaceFile
	if err := reads.JSON("", path, &file); err != nil {
		return nil, err
	}
	index := slices.IndexFunc(manifestPaths[:], func(suffix string) bool { return strings.HasSuffix(path, "/"+suffix) })
	if index < 0 {
		return nil, fmt.Errorf("the file must be at %s in its marketplace", manifestPaths[0])
	}
	root, err := confine.NewRoot(strings.TrimSuffix(path, manifestPaths[index]))
	err = cmp.Or(err, bundle.CheckName("marketplace name", file.Name))
	if err != nil {
		return nil, err
	}
	marketplace := &Marketplace{Path: path, Name: file.Name, Interface: file.Interface, EntryErrors: map[string]error{}}
	for _, listed := range file.Plugins {
		entry := Entry{
			ID: bundle.ID{Name: listed.Name, Marketplace: marketplace.Name}, Category: listed.Category,
			Install: cmp.Or(listed.Policy.Installation, protocol.PluginInstallPolicyAvailable),
			Auth:    cmp.Or(listed.Policy.Authentication, protocol.PluginAuthPolicyOnInstall),
		}
		if err := entry.resolveSource(reads, root, listed.Source); err != nil {
			marketplace.EntryErrors[listed.Name] = err
		} else {
			marketplace.Entries = append(marketplace.Entries, entry)
		}
	}
	return marketplace, nil
}

// resolveSource validates the entry and sets its Source and Manifest from raw.
func (e *Entry) resolveSource(reads *filecache.Reads, root confine.Root, raw protocol.Raw) error {
	if err := bundle.CheckName("plugin name", e.ID.Name); err != nil {
		return err
	}
	installPolicies := []protocol.PluginInstallPolicy{
		protocol.PluginInstallPolicyAvailable, protocol.PluginInstallPolicyNotAvailable, protocol.PluginInstallPolicyInstalledByDefault,
	}
	isAuthValid := e.Auth == protocol.PluginAuthPolicyOnInstall || e.Auth == protocol.PluginAuthPolicyOnUse
	if !slices.Contains(installPolicies, e.Install) || !isAuthValid {
		return fmt.Errorf("unknown policy: installation `%s`, authentication `%s`", e.Install, e.Auth)
	}
	getString := func(key string) string { return protocol.Text(protocol.Member(raw, key)) }
	getOptional := func(key string) *string { return protocol.NullIfZero(getString(key)) }
	switch kind, path := getString("source"), cmp.Or(getString("path"), protocol.Text(raw)); {
	case (kind == "" || kind == "local") && path != "":
		reads.IsDir(filepath.Join(string(root), path)) // records the path, so that a retargeted link invalidates the cache
		dir, err := root.Resolve(path)
		if err != nil {
			return err
		}
		e.Source = &protocol.PluginSourceLocal{Path: dir}
		e.Manifest, _ = bundle.ReadManifest(reads, dir) // plugin/read and plugin/install report the error
	case kind == "url" || kind == "git" || kind == "git-subdir" || kind == "github":
		url, ok := parseGitURL(cmp.Or(getString("url"), getString("repo")))
		if !ok {
			return errors.New("`source` has no valid git `url` or `repo`")
		}
		e.Source = &protocol.PluginSourceGit{URL: url, Path: getOptional("path"), RefName: getOptional("ref"), Sha: getOptional("sha")}
	case kind == "npm":
		e.Source = &protocol.PluginSourceNpm{
			Package: getString("package"), Version: getOptional("version"), Registry: getOptional("registry"),
		}
	default:
		return errors.New("`source` must be a local directory, a git repository or an npm package")
	}
	return nil
}

// FindEntry returns the entry with the given bundle name.
func (m *Marketplace) FindEntry(name string) (Entry, error) {
	for _, entry := range m.Entries {
		if entry.ID.Name == name {
			return entry, nil
		}
	}
	err := fmt.Errorf("plugin `%s` was not found in marketplace `%s`", name, m.Name)
	if cause := m.EntryErrors[name]; cause != nil {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	return Entry{}, err
}
