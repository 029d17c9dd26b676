// Package modeldata is the built-in catalog of models' limits and prices.
package modeldata

//go:generate go run ./gen

import (
	_ "embed"
	"slices"
	"strconv"
	"strings"

	"spindle/sdk/services"
)

//go:embed models.tsv
var table string

// vendorHosts serve their own models, so their rows also describe those models behind a gateway.
var vendorHosts = []string{"api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com", "api.x.ai", "api.deepseek.com"}

// Model is one row of the catalog. The zero value describes an unknown model.
type Model struct {
	ContextWindow, MaxOutputTokens int64
	Efforts                        []string
	Price                          *services.Price
}

// Find returns the row of the named model at host, or else its vendor's row.
func Find(host, name string) Model {
	if row := findRow(name, []string{host}); row != nil {
		return parseRow(row)
	}
	if row := findRow(name[strings.LastIndex(name, "/")+1:], vendorHosts); row != nil { // gateways prefix the name with the vendor
		return parseRow(row)
	}
	return Model{}
}

// findRow returns the cells after the name in the row of name at one of hosts, or nil if there is no such row.
func findRow(name string, hosts []string) []string {
	for rest := table; ; {
		_, after, found := strings.Cut(rest, "\n"+name+"\t")
		if !found {
			return nil
		}
		line, _, _ := strings.Cut(after, "\n")
		cells := strings.Split(line, "\t")
		if slices.Contains(hosts, cells[0]) {
			return cells
		}
		rest = after
	}
}

func parseRow(cells []string) Model {
	getNumber := func(index int) float64 {
		number, _ := strconv.ParseFloat(cells[index], 64) // the generator writes only valid numbers
		return number
	}
	return Model{
		ContextWindow: int64(getNumber(1)), MaxOutputTokens: int64(getNumber(2)), Efforts: strings.Fields(cells[3]),
		Price: &services.Price{Input: getNumber(4), CachedInput: getNumber(5), CacheWrite: getNumber(6), Output: getNumber(7)},
	}
}
