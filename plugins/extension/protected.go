package extension

import (
	"os"
	"slices"

	"spindle/internal/fileio"
	"spindle/plugins/extension/commandfiles"
	"spindle/sdk/protocol"
)

// program is the command line in an MCP server's table or a provider's auth table.
type program struct {
	Command string   `json:"command"`
	Args    []string `json:"args"`
	Cwd     string   `json:"cwd"`
}

// findProtectedPaths returns the files that hooks, MCP servers and providers' auth
// commands run outside the sandbox.
func (svc *service) findProtectedPaths(s *scope, active activeBundles, hooks []*scopedHook) []string {
	var protected []string
	for _, h := range hooks {
		if h.IsCommand() {
			protected = append(protected, commandfiles.FindInScript(h.Command, s.Cwd, os.Environ())...)
		}
	}
	addProgram := func(table protocol.Raw, baseDir string) {
		var commandLine program
		// A table that does not decode starts no program; the plugin that reads it reports the error.
		decodeErr := protocol.Unmarshal(table, &commandLine)
		if decodeErr == nil && commandLine.Command != "" {
			argv := append([]string{commandLine.Command}, commandLine.Args...)
			protected = append(protected, commandfiles.FindInArgv(argv, fileio.MakeAbsolute(baseDir, commandLine.Cwd), os.Environ())...)
		}
	}
	// The errors of Members are ignored, because either table may be absent.
	_ = protocol.Members(protocol.Member(s.Config.Effective, "mcp_servers"), func(_ []byte, server protocol.Raw) bool {
		addProgram(server, s.Cwd)
		return true
	})
	_ = protocol.Members(protocol.Member(s.Config.Effective, "model_providers"), func(_ []byte, provider protocol.Raw) bool {
		addProgram(protocol.Member(provider, "auth"), svc.Env().Home)
		return true
	})
	for _, b := range active.bundles {
		for name := range b.Servers {
			server, _ := b.BuildServerConfig(name, active.settings[b.ID.String()].Servers[name]) // listMcpServers reports the error
			addProgram(server, s.Cwd)
		}
	}
	slices.Sort(protected)
	return slices.Compact(protected)
}
