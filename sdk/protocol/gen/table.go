package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// row is one line of methods.tsv. In the file, "-" is an empty cell, and a list is comma-separated.
type row struct {
	// method is a client request, a server request (owner "client"), or "*" for gates that apply to every client request.
	method string

	params, response   string // params ends in "?" if it is optional
	experimental       bool
	experimentalFields []string
	scope              string // a scope, or "ALIAS=SCOPE|SCOPE"
	owner              string

	// experimentalValues are "FIELD.MEMBER:FEATURE" or "FIELD=TEXT:FEATURE"; see protocol.ExperimentalValue.
	experimentalValues []string

	// flags are startsWorkFlag and perConnectionFlag, or for a server request the capability that it requires.
	flags []string
}

const (
	columnCount       = 9
	anyMethod         = "*"
	clientOwner       = "client"
	startsWorkFlag    = "starts-work"
	perConnectionFlag = "per-connection"
)

func readTable(path string) ([]row, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var rows []row
	for _, line := range strings.Split(strings.TrimSpace(string(data)), "\n")[1:] {
		cells := strings.Split(line, "\t")
		if len(cells) != columnCount || slices.Contains(cells, "") {
			return nil, fmt.Errorf("%s: row %q must have %d non-empty columns", path, cells[0], columnCount)
		}
		rows = append(rows, row{
			method: cells[0], params: cells[1], response: cells[2],
			experimental: cells[3] == "yes", experimentalFields: splitList(cells[4]),
			scope: cells[5], owner: cells[6], experimentalValues: splitList(cells[7]), flags: splitList(cells[8]),
		})
	}
	return rows, nil
}

func splitList(cell string) []string {
	if cell == "-" {
		return nil
	}
	return strings.Split(cell, ",")
}

// emitTables returns the source of the method values and of the tables that the host routes and gates by.
func (g *generator) emitTables(rows []row) string {
	var methods, table, serverRequestGates strings.Builder
	var commonValues []string
	scopeKinds := map[string]string{}
	for _, r := range rows {
		switch {
		case r.method == anyMethod:
			commonValues = r.experimentalValues
		case r.owner == clientOwner && len(r.flags) == 1 && g.schema["InitializeCapabilities"].Properties[r.flags[0]] != nil:
			fmt.Fprintf(&serverRequestGates, "{Name: %q, Capability: %q},\n", r.method, r.flags[0])
		default:
			g.checkClientRequest(r)
			methods.WriteString(g.emitMethod(r))
			table.WriteString(g.emitRow(r))
			g.addScopeKind(scopeKinds, r)
		}
	}
	var kinds strings.Builder
	for _, name := range listSortedKeys(scopeKinds) {
		if scopeKinds[name] != "" {
			fmt.Fprintf(&kinds, "{Name: %q, %s},\n", name, scopeKinds[name])
		}
	}
	return fmt.Sprintf(tablesTemplate, &methods, &table, g.emitExperimentalValues(commonValues), &kinds, &serverRequestGates)
}

const tablesTemplate = `// Requests from a client.
var (
%s)

// Table has a row for each request that a client can send.
var Table = []Row{
%s}

// CommonExperimentalValues apply to every request from a client, including methods that plugins declare.
var CommonExperimentalValues = %s

// ScopeKinds lists the scope kinds that have non-default properties.
var ScopeKinds = []ScopeKind{
%s}

// ServerRequestGates lists the server requests that require a client capability.
var ServerRequestGates = []ServerRequestGate{
%s}
`

func (g *generator) checkClientRequest(r row) {
	if r.response == "-" || r.scope == "-" {
		g.addError("methods.tsv: row %q needs a response type and a scope", r.method)
	}
	for _, flag := range r.flags {
		if flag != startsWorkFlag && flag != perConnectionFlag {
			g.addError("methods.tsv: row %q has the unknown flag %q", r.method, flag)
		}
	}
}

func (g *generator) emitMethod(r row) string {
	name := toPascalCase(r.method)
	if g.schema[name] != nil {
		name += "Method"
	}
	params, paramsOptional := strings.CutSuffix(r.params, "?")
	return fmt.Sprintf("%s = Method[%s, %s]{Name: %q, ParamsOptional: %t}\n",
		name, g.emitDefinition(params), g.emitDefinition(r.response), r.method, paramsOptional)
}

func (g *generator) emitRow(r row) string {
	params, paramsOptional := strings.CutSuffix(r.params, "?")
	scope, _, _ := strings.Cut(r.scope, "=")
	source := fmt.Sprintf("{Name: %q, Params: %q, Response: %q, Scope: %q, Owner: %q", r.method, params, r.response, scope, r.owner)
	if paramsOptional {
		source += ", ParamsOptional: true"
	}
	if r.experimental {
		source += ", Experimental: true"
	}
	if r.experimentalFields != nil {
		source += fmt.Sprintf(", ExperimentalFields: %#v", r.experimentalFields)
	}
	if r.experimentalValues != nil {
		source += ", ExperimentalValues: " + g.emitExperimentalValues(r.experimentalValues)
	}
	if slices.Contains(r.flags, startsWorkFlag) {
		source += ", StartsWork: true"
	}
	return source + "},\n"
}

func (g *generator) emitExperimentalValues(entries []string) string {
	var literals []string
	for _, entry := range entries {
		pattern, feature, hasFeature := strings.Cut(entry, ":")
		separator := strings.IndexAny(pattern, ".=")
		if !hasFeature || separator < 0 {
			g.addError("methods.tsv: experimental value %q is not FIELD.MEMBER:FEATURE or FIELD=TEXT:FEATURE", entry)
			continue
		}
		matcher := "Text"
		if pattern[separator] == '.' {
			matcher = "Member"
		}
		field, operand := pattern[:separator], pattern[separator+1:]
		literals = append(literals, fmt.Sprintf("{Field: %q, %s: %q, Feature: %q}", field, matcher, operand, feature))
	}
	return "[]ExperimentalValue{" + strings.Join(literals, ", ") + "}"
}

// addScopeKind records the properties of r's scope kind as Go source. All rows of one kind must agree on them.
func (g *generator) addScopeKind(propertiesByKind map[string]string, r row) {
	kind, _, _ := strings.Cut(r.scope, ":")
	var properties string
	if alias, alternatives, isAlias := strings.Cut(r.scope, "="); isAlias {
		kind = alias
		properties = fmt.Sprintf("Alternatives: %#v", strings.Split(alternatives, "|"))
	} else if slices.Contains(r.flags, perConnectionFlag) {
		properties = "PerConnection: true"
	}
	if previous, ok := propertiesByKind[kind]; ok && previous != properties {
		g.addError("methods.tsv: row %q and an earlier row define the scope kind %q differently", r.method, kind)
	}
	propertiesByKind[kind] = properties
}
