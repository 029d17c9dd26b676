package bundle

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"spindle/internal/filecache"
	"spindle/internal/jsonscan"
	"spindle/sdk/protocol"
)

// Server has the keys of an [mcp_servers.NAME] table.
type Server struct {
	Command     string            `json:"command,omitzero"`
	Args        []string          `json:"args,omitzero"`
	Env         map[string]string `json:"env,omitzero"`
	Cwd         string            `json:"cwd,omitzero"`
	HTTPHeaders map[string]string `json:"http_headers,omitzero"`

	// Other holds the keys that contain no path. Only the mcp plugin reads them.
	Other map[string]protocol.Raw `json:",embed"`
}

func (b *Bundle) loadServers(reads *filecache.Reads) error {
	components, err := b.listComponents(reads, b.declared.Servers, ".mcp.json")
	b.Servers = map[string]Server{}
	for _, component := range components {
		servers, err := decodeComponent[Server](reads, b, component, "mcpServers")
		if err != nil {
			return err
		}
		for name, server := range servers {
			if err := b.normalizeServer(reads, &server); err != nil {
				return fmt.Errorf("MCP server `%s`: %w", name, err)
			}
			b.Servers[name] = server
		}
	}
	return err
}

// normalizeServer makes the paths of server absolute and converts its keys to those of config.toml.
func (b *Bundle) normalizeServer(reads *filecache.Reads, server *Server) (err error) {
	if headers := server.Other["headers"]; headers != nil {
		if err := protocol.Unmarshal(headers, &server.HTTPHeaders); err != nil {
			return fmt.Errorf("in headers, %w", jsonscan.SanitizeError(err))
		}
	}
	delete(server.Other, "headers")
	delete(server.Other, "type")
	for name, value := range server.Env {
		server.Env[name] = b.ExpandVariables(value)
	}
	if server.Command != "" {
		manifestInfo, err := os.Stat(b.Path)
		if err != nil {
			return err
		}
		env := b.GetVariables()
		// PLUGIN_INSTALLED_AT changes on every upgrade, so the server restarts even if the version is unchanged.
		env["PLUGIN_INSTALLED_AT"] = manifestInfo.ModTime().UTC().Format(time.RFC3339Nano)
		maps.Copy(env, server.Env)
		server.Env = env
	}
	for i, arg := range server.Args {
		server.Args[i], err = b.resolveArgument(reads, arg, server.Cwd == "")
		if err != nil {
			return err
		}
	}
	server.Cwd = b.ExpandVariables(server.Cwd)
	if server.Cwd != "" && server.Cwd != b.DataDir {
		server.Cwd, err = b.Root.Resolve(server.Cwd)
		if err != nil {
			return err
		}
	}
	// A bare name is looked up in PATH, and an absolute path names a system program.
	isRelative := strings.Contains(server.Command, "/") && !filepath.IsAbs(server.Command)
	server.Command = b.ExpandVariables(server.Command)
	if isRelative && !strings.HasPrefix(filepath.Clean(server.Command), b.DataDir+"/") {
		server.Command, err = b.Root.Resolve(server.Command)
	}
	return err
}

// resolveArgument expands arg and checks that a bundle path in it stays inside the bundle. If usesThreadCwd is set, ./FILE is
// made absolute when the bundle contains FILE.
func (b *Bundle) resolveArgument(reads *filecache.Reads, arg string, usesThreadCwd bool) (string, error) {
	arg = b.ExpandVariables(arg)
	if usesThreadCwd && strings.HasPrefix(arg, "./") && reads.IsFile(filepath.Join(string(b.Root), arg)) {
		return b.Root.Resolve(arg)
	}
	if strings.HasPrefix(arg, string(b.Root)+"/") {
		_, err := b.Root.Resolve(arg)
		return arg, err
	}
	return arg, nil
}

// BuildServerConfig returns the table of the server name, with the user's overrides applied.
func (b *Bundle) BuildServerConfig(name string, overrides map[string]protocol.Raw) (protocol.Raw, error) {
	config, err := protocol.Marshal(b.Servers[name])
	if err != nil || len(overrides) == 0 {
		return config, err
	}
	overridesJSON, err := protocol.Marshal(overrides)
	// Decoding twice into one value merges tables by key, so overriding one variable preserves the rest of env.
	var merged any
	err = cmp.Or(err, protocol.Unmarshal(config, &merged), protocol.Unmarshal(overridesJSON, &merged))
	if err != nil {
		return nil, err
	}
	return protocol.Marshal(merged)
}
