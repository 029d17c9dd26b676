package gitcmd

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"

	"spindle/internal/fileio"
)

// Excludes returns the ignore files that apply to the whole working tree, in ascending order of precedence, and whether
// ignore rules are case-insensitive. The files need not exist.
func (r Repository) Excludes(ctx context.Context) (files []string, foldCase bool) {
	home := os.Getenv("HOME")
	userDir := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "git")
	var config []byte
	for _, path := range []string{
		cmp.Or(os.Getenv("GIT_CONFIG_SYSTEM"), "/etc/gitconfig"), filepath.Join(userDir, "config"),
		cmp.Or(os.Getenv("GIT_CONFIG_GLOBAL"), filepath.Join(home, ".gitconfig")),
		filepath.Join(r.CommonDir, "config"), filepath.Join(r.GitDir, "config.worktree"),
	} {
		config = append(config, bytes.ToLower(readFileOrNil(path))...)
	}
	// Avoid starting git unless a config file mentions the key or has an include.
	getCoreSetting := func(valueType, key string) string {
		if !slices.ContainsFunc([]string{key, "[include"}, func(word string) bool { return bytes.Contains(config, []byte(word)) }) {
			return ""
		}
		value, _ := Line(ctx, r.Root, "config", "--type="+valueType, "--get", "core."+key) // fails if unset
		return value
	}
	globalIgnoreFile := fileio.MakeAbsolute(r.Root, cmp.Or(getCoreSetting("path", "excludesfile"), filepath.Join(userDir, "ignore")))
	return []string{globalIgnoreFile, filepath.Join(r.CommonDir, "info", "exclude")}, getCoreSetting("bool", "ignorecase") == "true"
}
