package layers

import (
	"maps"
	"slices"

	"spindle/plugins/config/tomldoc"
)

// findUnenforced returns an error for the first restriction that is set and that Spindle does not enforce.
func (s *Stack) findUnenforced() (err error) {
	getKeyTree().classify(WithoutProjects(s.Table), nil, func(path []string, class Class) {
		// Every list in the environment policy is a filter, so a misspelled one would pass secrets to commands.
		_, isList := tomldoc.Get(s.Table, path...).([]any)
		isFilter := class == ClassUnknown && path[0] == "shell_environment_policy" && isList
		if err == nil && (class == ClassRejected || isFilter) {
			err = s.NewKeyError(path, "Spindle cannot enforce `%s`, so it runs nothing while that is set", tomldoc.JoinPath(path...))
		}
	})
	return err
}

// WithoutProjects returns a shallow copy of table without the [projects] table, which can be large and which only this plugin
// reads.
func WithoutProjects(table tomldoc.Table) tomldoc.Table {
	table = maps.Clone(table)
	delete(table, "projects")
	return table
}

// BuildEffective returns the copy of Table that other plugins receive. The environment policy's `filters` are also added to
// its `exclude` and `include_only` lists, so that consumers need to read only those.
func (s *Stack) BuildEffective() tomldoc.Table {
	filters, _ := tomldoc.Get(s.Table, "shell_environment_policy", "filters").(tomldoc.Table)
	table := tomldoc.Clone(WithoutProjects(s.Table))
	if len(filters) == 0 {
		return table
	}
	policy := table["shell_environment_policy"].(tomldoc.Table)
	for _, pattern := range tomldoc.Keys(filters) {
		key := "exclude"
		if filters[pattern] == "include" {
			key = "include_only"
		}
		patterns, _ := policy[key].([]any)
		policy[key] = append(slices.Clip(patterns), pattern)
	}
	return table
}
