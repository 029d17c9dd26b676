package turnconfig

import (
	"regexp"
	"sync"

	"spindle/sdk/protocol"
)

// getGPTPattern matches the names of the models that were trained on apply_patch, also after a gateway's prefix.
var getGPTPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)(?:^|[^a-z])(?:gpt|codex)|(?:^|/)o\d(?:-|$)`) })

// HasFileTools reports whether the model gets read_file, edit_file, write_file and search_files in place of apply_patch.
func (s *Snapshot) HasFileTools() bool {
	setting := s.Config.Tools["file_tools"]
	if setting.Kind() == '{' {
		setting = protocol.Member(setting, "enabled")
	}
	if setting.Kind() == 't' || setting.Kind() == 'f' {
		return setting.Kind() == 't'
	}
	return !getGPTPattern().MatchString(s.Settings.Model)
}
