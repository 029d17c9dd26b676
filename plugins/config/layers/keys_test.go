package layers

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/config/tomldoc"
)

// walkKeys visits each node below n.
func walkKeys(n *keyNode, parent []string, visit func(path []string, node *keyNode)) {
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		path := append(slices.Clip(parent), name)
		visit(path, n.children[name])
		walkKeys(n.children[name], path, visit)
	}
}

// findClass returns the class of a dotted path, or of the key that covers it.
func findClass(path string) Class {
	node := getKeyTree()
	for name := range strings.SplitSeq(path, ".") {
		if node.children == nil {
			break
		}
		if name == "*" && node.children[name] == nil {
			return node.class
		}
		node = node.findChild(name)
		if node == nil {
			return ClassUnknown
		}
	}
	return node.class
}

func TestKeyTable_EveryKeyHasOneValidClass(t *testing.T) {
	classes := []Class{ClassImplemented, ClassHarmless, ClassClient, ClassRejected, ClassRejectedOnUse, classAlias}
	walkKeys(getKeyTree(), nil, func(path []string, node *keyNode) {
		if !slices.Contains(classes, node.class) {
			t.Errorf("%v has the class %q", path, node.class)
		}
		target := getKeyTree().children["features"].children[node.value]
		if node.class == classAlias && (target == nil || target.class == classAlias) {
			t.Errorf("%v is an alias of %q, which is not a current feature", path, node.value)
		}
	})
	seen := map[*keyNode]bool{}
	for line := range strings.Lines(keyTable) {
		fields := strings.Fields(line)
		if len(fields) == 0 || fields[0] == "#" {
			continue
		}
		for _, parent := range getKeyTree().addPath(strings.Trim(fields[1], ".")) {
			for _, name := range fields[2:] {
				assert.Equal(t, fields[1]+" "+name+" is listed twice", seen[parent.children[name]], false)
				seen[parent.children[name]] = true
			}
		}
	}
}

func TestKeyTable_CoversTheKeysThatCodeNames(t *testing.T) {
	patterns := tomldoc.Keys(GetDefaults())
	for _, r := range getValidationRules() {
		patterns = append(patterns, strings.Fields(r.paths)...)
	}
	for _, pattern := range patterns {
		if findClass(pattern) == ClassUnknown {
			t.Errorf("%s is not in keys.txt", pattern)
		}
	}
	implemented := strings.Fields(preferenceKeys)
	for _, feature := range Features {
		implemented = append(implemented, "features."+feature.Name)
	}
	for _, r := range slices.Concat(listRestrictions(), listClientRestrictions()) {
		implemented = append(implemented, strings.Fields(r.paths)...)
	}
	for _, pattern := range implemented {
		assert.Equal(t, "class of "+pattern, findClass(pattern), ClassImplemented)
	}
}

func TestRestrict_NeverWidensALowerLayer(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	modes := []any{"disabled", "cached", "indexed", "live"}
	generateNames := func() []any {
		return slices.DeleteFunc([]any{"a", "b", "c"}, func(any) bool { return random.IntN(2) == 0 })
	}
	generate := func() tomldoc.Table {
		return tomldoc.Table{
			"web_search": modes[random.IntN(len(modes))],
			"agents":     tomldoc.Table{"enabled": random.IntN(2) == 0, "max_depth": random.Int64N(4)},
			"mcp_servers": tomldoc.Table{
				"s": tomldoc.Table{"command": "a", "enabled_tools": generateNames(), "disabled_tools": generateNames()},
			},
		}
	}
	allowsTool := func(table tomldoc.Table, tool any) bool {
		server := tomldoc.Get(table, "mcp_servers", "s").(tomldoc.Table)
		return slices.Contains(server["enabled_tools"].([]any), tool) && !slices.Contains(server["disabled_tools"].([]any), tool)
	}
	for range 500 {
		lower, upper := generate(), generate()
		layer := &Layer{Table: upper}
		layer.restrict(lower)
		merged := tomldoc.Merge(lower, layer.Table)

		getMode := func(table tomldoc.Table) int { return slices.Index(modes, table["web_search"]) }
		getDepth := func(table tomldoc.Table) int64 { return tomldoc.Get(table, "agents", "max_depth").(int64) }
		hasAgents := func(table tomldoc.Table) bool { return tomldoc.Get(table, "agents", "enabled") == true }
		assert.Equal(t, "web_search", getMode(merged), min(getMode(lower), getMode(upper)))
		assert.Equal(t, "max_depth", getDepth(merged), min(getDepth(lower), getDepth(upper)))
		assert.Equal(t, "agents.enabled", hasAgents(merged), hasAgents(lower) && hasAgents(upper))
		for _, tool := range []any{"a", "b", "c"} {
			assert.Equal(t, "tool", allowsTool(merged, tool), allowsTool(lower, tool) && allowsTool(upper, tool))
		}
	}
}
