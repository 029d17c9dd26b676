package bundle

import (
	"errors"
	"path/filepath"
	"strings"

	"spindle/internal/filecache"
	"spindle/plugins/extension/confine"
	"spindle/sdk/protocol"
)

const maxDefaultPrompts = 3

// Manifest is a bundle's plugin.json.
type Manifest struct {
	Root confine.Root
	Path string

	Name, Version, Description string
	Keywords                   []string
	Interface                  *protocol.PluginInterface

	declared manifestFile
}

type manifestFile struct {
	Name        string         `json:"name"`
	Version     string         `json:"version"`
	Description string         `json:"description"`
	Keywords    []string       `json:"keywords"`
	Interface   *interfaceFile `json:"interface"`

	Skills  protocol.Raw `json:"skills"`
	Hooks   protocol.Raw `json:"hooks"`
	Servers protocol.Raw `json:"mcpServers"`
	Apps    protocol.Raw `json:"apps"`
}

// interfaceFile is the manifest's `interface` object. URL keys ignore case, because manifests use both websiteUrl and
// websiteURL.
type interfaceFile struct {
	DisplayName       *string      `json:"displayName"`
	ShortDescription  *string      `json:"shortDescription"`
	LongDescription   *string      `json:"longDescription"`
	DeveloperName     *string      `json:"developerName"`
	Category          *string      `json:"category"`
	Capabilities      []string     `json:"capabilities"`
	WebsiteURL        *string      `json:"websiteUrl,case:ignore"`
	PrivacyPolicyURL  *string      `json:"privacyPolicyUrl,case:ignore"`
	TermsOfServiceURL *string      `json:"termsOfServiceUrl,case:ignore"`
	DefaultPrompt     protocol.Raw `json:"defaultPrompt"`
	BrandColor        *string      `json:"brandColor"`
	ComposerIcon      string       `json:"composerIcon"`
	Logo              string       `json:"logo"`
	LogoDark          string       `json:"logoDark"`
	Screenshots       []string     `json:"screenshots"`
}

// ReadManifest reads the manifest of the bundle in dir.
func ReadManifest(reads *filecache.Reads, dir string) (*Manifest, error) {
	if !reads.IsDir(dir) {
		return nil, errors.New("path does not exist or is not a directory: " + dir)
	}
	root, err := confine.NewRoot(dir)
	if err != nil {
		return nil, err
	}
	for _, name := range [...]string{".codex-plugin/plugin.json", ".claude-plugin/plugin.json"} {
		if !reads.IsFile(filepath.Join(dir, name)) {
			continue
		}
		manifest := &Manifest{Root: root}
		manifest.Path, err = root.Resolve(name)
		if err != nil {
			return nil, err
		}
		if err := reads.JSON(string(root), manifest.Path, &manifest.declared); err != nil {
			return nil, err
		}
		manifest.Name, manifest.Version = strings.TrimSpace(manifest.declared.Name), strings.TrimSpace(manifest.declared.Version)
		manifest.Description, manifest.Keywords = manifest.declared.Description, manifest.declared.Keywords
		manifest.Interface = manifest.declared.Interface.toProtocol(root)
		return manifest, nil
	}
	return nil, errors.New("missing plugin.json in " + dir)
}

// toProtocol converts file, omitting the images that are outside root.
func (file *interfaceFile) toProtocol(root confine.Root) *protocol.PluginInterface {
	if file == nil {
		return nil
	}
	result := &protocol.PluginInterface{
		DisplayName: file.DisplayName, ShortDescription: file.ShortDescription, LongDescription: file.LongDescription,
		DeveloperName: file.DeveloperName, Category: file.Category, Capabilities: file.Capabilities, BrandColor: file.BrandColor,
		WebsiteURL: file.WebsiteURL, PrivacyPolicyURL: file.PrivacyPolicyURL, TermsOfServiceURL: file.TermsOfServiceURL,
		ComposerIcon: root.ResolveAsset(file.ComposerIcon), Logo: root.ResolveAsset(file.Logo), LogoDark: root.ResolveAsset(file.LogoDark),
	}
	var prompts []string
	if prompt := protocol.Text(file.DefaultPrompt); prompt != "" {
		result.DefaultPrompt = []string{prompt}
	} else if err := protocol.Unmarshal(file.DefaultPrompt, &prompts); err == nil {
		result.DefaultPrompt = prompts[:min(len(prompts), maxDefaultPrompts)]
	}
	for _, screenshot := range file.Screenshots {
		if path := root.ResolveAsset(screenshot); path != nil {
			result.Screenshots = append(result.Screenshots, *path)
		}
	}
	return result
}
