package approval

import (
	"fmt"
	"slices"
	"sync"

	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/rules"
	"spindle/sdk/services"
)

// CommandRules caches the rules files for one turn, from its first command on. It is safe for concurrent use.
type CommandRules struct {
	homeDir string
	events  *journal.Emitter

	mu  sync.Mutex
	set *rules.Set
}

// NewCommandRules returns rules that are loaded from homeDir and the config layers on first use.
func NewCommandRules(homeDir string, events *journal.Emitter) *CommandRules {
	return &CommandRules{homeDir: homeDir, events: events}
}

// Evaluate applies the rules to script. It fails if a rules file is invalid, since that file may forbid the script.
func (r *CommandRules) Evaluate(layers []services.Layer, script string) (rules.Evaluation, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.set == nil {
		set, err := r.loadSet(layers)
		if err != nil {
			r.events.EmitWarning("No command runs until this rules file is fixed: " + err.Error())
			return rules.Evaluation{}, fmt.Errorf("command rejected: a rules file is broken: %w", err)
		}
		r.set = set
	}
	return r.set.Evaluate(script), nil
}

func (r *CommandRules) loadSet(layers []services.Layer) (*rules.Set, error) {
	dirs := []string{r.homeDir}
	var restrictOnlyDirs []string
	for _, layer := range layers {
		if layer.RestrictOnly {
			restrictOnlyDirs = append(restrictOnlyDirs, layer.Dir)
		} else if layer.Trusted && !slices.Contains(dirs, layer.Dir) {
			dirs = append(dirs, layer.Dir)
		}
	}
	set, err := rules.Load(dirs)
	if err != nil {
		return nil, err
	}
	return set, set.LoadRestrictions(restrictOnlyDirs)
}

// AllowPrefix stores an `allow` rule that the user has chosen.
func (r *CommandRules) AllowPrefix(prefix []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.set = nil
	if err := rules.AppendAllowRule(r.homeDir, prefix); err != nil {
		r.events.EmitWarning("The rule was not saved: " + err.Error())
	}
}
