package main

import (
	"spindle/plugins/account"
	"spindle/plugins/config"
	"spindle/plugins/exec"
	"spindle/plugins/extension"
	"spindle/plugins/feedback"
	"spindle/plugins/fs"
	"spindle/plugins/mcp"
	"spindle/plugins/thread"
	"spindle/plugins/turn"
	"spindle/sdk"
)

// bundled lists the plugins that are part of this binary.
var bundled = map[string]func() *sdk.Plugin{
	"account":   account.New,
	"config":    config.New,
	"exec":      exec.New,
	"extension": extension.New,
	"feedback":  feedback.New,
	"fs":        fs.New,
	"mcp":       mcp.New,
	"thread":    thread.New,
	"turn":      turn.New,
}

func getBundledManifests() map[string]sdk.Manifest {
	manifests := make(map[string]sdk.Manifest, len(bundled))
	for name, build := range bundled {
		manifests[name] = build().Manifest()
	}
	return manifests
}
