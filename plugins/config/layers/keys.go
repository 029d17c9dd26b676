package layers

import (
	"cmp"
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"sync"

	"spindle/plugins/config/tomldoc"
)

//go:embed keys.txt
var keyTable string

// Class is how Spindle handles a key. The header of keys.txt defines each class.
type Class string

// The classes of keys.txt, and ClassUnknown for a key that it lacks.
const (
	ClassImplemented   Class = "implemented"
	ClassHarmless      Class = "harmless"
	ClassClient        Class = "client"
	ClassRejected      Class = "rejected"
	ClassRejectedOnUse Class = "rejected-on-use"
	ClassUnknown       Class = "unknown"
	classAlias         Class = "alias"
)

// keyNode is a key of keys.txt and its child keys.
type keyNode struct {
	class    Class
	value    string // the VALUE in keys.txt: an alias's target, or the value that selects Spindle's fixed behaviour
	children map[string]*keyNode
}

var getKeyTree = sync.OnceValue(func() *keyNode {
	root := &keyNode{}
	for line := range strings.Lines(keyTable) {
		fields := strings.Fields(line)
		if len(fields) == 0 || fields[0] == "#" {
			continue
		}
		class, value, _ := strings.Cut(fields[0], "=")
		for _, parent := range root.addPath(strings.Trim(fields[1], ".")) {
			for _, name := range fields[2:] {
				node := parent.addChild(name)
				node.class, node.value = Class(class), value
			}
		}
	}
	return root
})

func (n *keyNode) addChild(name string) *keyNode {
	if n.children == nil {
		n.children = map[string]*keyNode{}
	}
	if n.children[name] == nil {
		n.children[name] = &keyNode{}
	}
	return n.children[name]
}

// addPath returns the nodes that path names, and creates the missing ones. path is a PARENT column of keys.txt.
func (n *keyNode) addPath(path string) (nodes []*keyNode) {
	if path == "" {
		return []*keyNode{n}
	}
	head, rest, _ := strings.Cut(path, ".")
	for name := range strings.SplitSeq(head, "|") {
		nodes = append(nodes, n.addChild(name).addPath(rest)...)
	}
	return nodes
}

// findChild returns the node of the key name, following a wildcard or an alias. It returns nil for an unknown key.
func (n *keyNode) findChild(name string) *keyNode {
	child := cmp.Or(n.children[name], n.children["*"])
	if child != nil && child.class == classAlias {
		return n.children[child.value]
	}
	return child
}

// classify visits each key of table that is unknown, or whose value Spindle does not act on.
func (n *keyNode) classify(table tomldoc.Table, parent []string, visit func(path []string, class Class)) {
	for _, name := range tomldoc.Keys(table) {
		path, child := append(slices.Clip(parent), name), n.findChild(name)
		subtables := listTables(table[name])
		// Under a wildcard that expects tables, a scalar value is a misspelled key.
		if child == nil || child == n.children["*"] && child.children != nil && subtables == nil {
			visit(path, ClassUnknown)
			continue
		}
		if child.children != nil && subtables != nil {
			for _, subtable := range subtables {
				child.classify(subtable, path, visit)
			}
		} else if child.class != ClassImplemented && !child.matchesFixedBehaviour(table[name]) {
			visit(path, child.class)
		}
	}
}

// matchesFixedBehaviour reports whether value selects the behaviour that Spindle always has.
func (n *keyNode) matchesFixedBehaviour(value any) bool {
	if options, isTable := value.(tomldoc.Table); isTable {
		value = options["enabled"] == true
	}
	return n.value != "" && fmt.Sprint(value) == n.value
}

// listTables returns value if it is a table, or the tables in it if it is a list.
func listTables(value any) (tables []tomldoc.Table) {
	elements, isList := value.([]any)
	if !isList {
		elements = []any{value}
	}
	for _, element := range elements {
		if table, isTable := element.(tomldoc.Table); isTable {
			tables = append(tables, table)
		}
	}
	return tables
}

// UnusedKey is a key that a layer sets and that has no effect.
type UnusedKey struct {
	Layer *Layer
	Path  []string
	Class Class // ClassUnknown, ClassHarmless or ClassClient
}

// maxUnusedKeys bounds the keys of one class that are reported for a layer, since locating each scans its text.
const maxUnusedKeys = 100

func (l *Layer) listUnusedKeys() (unused []UnusedKey) {
	counts := map[Class]int{}
	getKeyTree().classify(l.Table, nil, func(path []string, class Class) {
		counts[class]++
		if class != ClassRejected && class != ClassRejectedOnUse && counts[class] <= maxUnusedKeys {
			unused = append(unused, UnusedKey{Layer: l, Path: path, Class: class})
		}
	})
	return unused
}

// Describe returns a message about the key, with its file and line.
func (k UnusedKey) Describe() *Error {
	name := tomldoc.JoinPath(k.Path...)
	switch k.Class {
	case ClassUnknown:
		return k.Layer.newError(k.Path, "unknown configuration field `%s`", name)
	case ClassClient:
		return k.Layer.newError(k.Path, "`%s` has no effect in Spindle; a client may read it", name)
	default:
		return k.Layer.newError(k.Path, "`%s` has no effect in Spindle", name)
	}
}
