package account

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"

	"spindle/internal/fileio"
	"spindle/plugins/account/modeldata"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// openAIModels is the fallback list for when OpenAI's listing is unavailable. The first is the default model.
var openAIModels = []string{
	"gpt-6.3-astra",
	"gpt-6.2-sol",
	"gpt-6.1-terra",
	"gpt-6-luna",
	"gpt-5.6-sol",
	"gpt-5.6-terra",
	"gpt-5.6-luna",
	"gpt-5.5",
}

// modelSeries is the properties shared by the models whose names have one prefix.
type modelSeries struct {
	prefix                         string
	contextWindow, maxOutputTokens int64
	efforts                        string
	verbosity                      bool
}

// knownSeries is searched in order. Each row has the lowest limits among its models.
var knownSeries = []modelSeries{
	{"gpt-6", 272_000, 128_000, "low medium high xhigh max", true},
	{"gpt-5.6", 272_000, 128_000, "low medium high xhigh max", true},
	{"gpt-5.5", 272_000, 128_000, "low medium high xhigh", true},
	{"gpt-5", 272_000, 128_000, "low medium high", false},
	{"gpt-oss", 128_000, 32_000, "low medium high", false},
	{"gpt-4.1", 1_000_000, 32_000, "", false},
	{"gpt-4o", 128_000, 16_000, "", false},
	{"o3", 200_000, 100_000, "low medium high", false},
	{"o4", 200_000, 100_000, "low medium high", false},
	{"claude-3-7", 200_000, 64_000, "", false},
	{"claude-3-5", 200_000, 8192, "", false},
	{"claude-3", 200_000, 4096, "", false},
	{"claude-", 200_000, 32_000, "", false},
}

var unknownSeries = modelSeries{contextWindow: 128_000, maxOutputTokens: 8192}

// catalogEntry is a model in a provider's listing or in model_catalog_json.
type catalogEntry struct {
	listedLimits

	ID            string `json:"id"`
	Slug          string `json:"slug"`
	DisplayName   string `json:"display_name"`
	Description   string `json:"description"`
	Visibility    string `json:"visibility"`
	ContextWindow int64  `json:"context_window"`
	Verbosity     bool   `json:"support_verbosity"`
	DefaultEffort string `json:"default_reasoning_level"`
	Efforts       []struct {
		Effort string `json:"effort"`
	} `json:"supported_reasoning_levels"`
	Tiers []protocol.ModelServiceTier `json:"service_tiers"`
}

func (e catalogEntry) getName() string { return cmp.Or(e.Slug, e.ID) }

// getServiceTiers returns the tiers that clients offer as speed options, such as /fast.
func (e catalogEntry) getServiceTiers() []protocol.ModelServiceTier {
	if e.Tiers == nil && (strings.HasPrefix(e.getName(), "gpt-5") || strings.HasPrefix(e.getName(), "gpt-6")) {
		return []protocol.ModelServiceTier{{ID: services.TierFast, Name: "Fast", Description: "Answers sooner, and costs more"}}
	}
	return e.Tiers
}

// catalog is a model listing. Its format determines whether Data or Models is set.
type catalog struct {
	Data   []catalogEntry `json:"data"`
	Models []catalogEntry `json:"models"`

	HasMore bool   `json:"has_more"`
	LastID  string `json:"last_id"`
}

func (c catalog) getEntries() []catalogEntry {
	return slices.DeleteFunc(slices.Concat(c.Data, c.Models), func(e catalogEntry) bool { return e.getName() == "" })
}

func (s *settings) readCatalogFile() ([]catalogEntry, error) {
	if s.CatalogFile == "" {
		return nil, nil
	}
	var file catalog
	data, err := fileio.ReadText(s.CatalogFile)
	if err == nil {
		err = protocol.Unmarshal(data, &file)
	}
	if err != nil {
		return nil, protocol.InvalidRequest(services.KindInvalidConfig, "cannot read model_catalog_json, %s: %v", s.CatalogFile, err)
	}
	return file.getEntries(), nil
}

// model is a model's properties and its supported reasoning efforts.
type model struct {
	info    services.ModelInfo
	efforts []string
}

// describeModel returns the properties of the named model for a turn.
func (svc *service) describeModel(ctx context.Context, s *settings, p *provider, c credential, name string) (services.ModelInfo, error) {
	entries, err := s.readCatalogFile()
	if err != nil {
		return services.ModelInfo{}, err
	}
	endpoint := p.newEndpoint(s, c)
	if s.CatalogFile == "" && !p.isOpenAI() { // OpenAI's list has no limits or prices
		entries = svc.getCachedListing(ctx, endpoint, c.isChatGPT)
	}
	entry := catalogEntry{ID: name}
	isMatch := func(e catalogEntry) bool { return isSameModel(e.getName(), name) }
	isLlamaServer := len(entries) == 1 && entries[0].Owner == "llamacpp" // it serves its one model under any name
	if index := slices.IndexFunc(entries, func(e catalogEntry) bool { return isLlamaServer || isMatch(e) }); index >= 0 {
		entry = entries[index]
		entry.Slug = name
	}
	if isLlamaServer && entry.getContextWindow() == 0 {
		entry.ContextWindow = getLlamaServerContext(ctx, endpoint)
	}
	info := s.resolveModel(p, entry).info
	if isOllama(endpoint, entry) {
		applyOllamaContext(ctx, endpoint, name, s.ContextWindow, &info)
	}
	return info, nil
}

// resolveModel merges a model's properties from, in order of precedence, the settings, entry, the built-in catalog and the series.
func (s *settings) resolveModel(p *provider, entry catalogEntry) model {
	name, defaults := entry.getName(), unknownSeries
	baseName := name[strings.LastIndex(name, "/")+1:] // gateways prefix the name with the vendor
	if i := slices.IndexFunc(knownSeries, func(known modelSeries) bool { return strings.HasPrefix(baseName, known.prefix) }); i >= 0 {
		defaults = knownSeries[i]
	}
	var builtIn modeldata.Model
	if address, err := url.Parse(p.BaseURL); err == nil {
		builtIn = modeldata.Find(address.Hostname(), name)
	}
	// For GPT models, the built-in context window includes output tokens and a long-context range that costs more.
	if strings.HasPrefix(baseName, "gpt-") && defaults.prefix != "" {
		builtIn.ContextWindow = defaults.contextWindow
	}
	contextWindow := cmp.Or(s.ContextWindow, entry.ContextWindow, entry.getContextWindow(), builtIn.ContextWindow)
	efforts, defaultEffort := s.resolveEfforts(p, entry, builtIn, defaults)
	return model{efforts: efforts, info: services.ModelInfo{
		Known:           defaults.prefix != "" || contextWindow > 0,
		ContextWindow:   cmp.Or(contextWindow, defaults.contextWindow),
		MaxOutputTokens: cmp.Or(s.MaxOutputTokens, entry.MaxTokens, builtIn.MaxOutputTokens, defaults.maxOutputTokens),
		Price:           cmp.Or(s.Prices[name].toPrice(), entry.getPrice(), builtIn.Price),
		Reasoning:       len(efforts) > 0, DefaultEffort: defaultEffort,
		Verbosity: entry.Verbosity || defaults.verbosity, WebSearch: p.supportsWebSearch(),
	}}
}

// resolveEfforts returns no efforts for a model that does not reason.
func (s *settings) resolveEfforts(
	p *provider, entry catalogEntry, builtIn modeldata.Model, defaults modelSeries,
) (efforts []string, defaultEffort string) {
	for _, level := range entry.Efforts {
		efforts = append(efforts, level.Effort)
	}
	if efforts == nil {
		efforts = strings.Fields(defaults.efforts)
	}
	// A configured effort implies reasoning support for an unknown model and for any model on the Anthropic API.
	isImplied := s.Effort != "" && (defaults.prefix == "" || p.WireAPI == services.WireAnthropic)
	if *cmp.Or(s.Reasoning, new(len(efforts) > 0 || isImplied)) {
		defaultEffort = cmp.Or(entry.DefaultEffort, "medium")
	} else if s.Reasoning != nil {
		return nil, ""
	}
	if len(efforts) == 0 && p.WireAPI == services.WireAnthropic { // no default effort is set, since reasoning costs more
		efforts = entry.getEfforts()
		if len(efforts) == 0 {
			efforts = builtIn.Efforts
		}
	}
	if len(efforts) == 0 && defaultEffort != "" {
		efforts = []string{"low", "medium", "high"}
	}
	return efforts, defaultEffort
}

// configuredPrice is [model_prices.NAME], in US dollars for a million tokens.
type configuredPrice struct {
	Input       float64  `json:"input"`
	Output      float64  `json:"output"`
	CachedInput *float64 `json:"cached_input"`
	CacheWrite  *float64 `json:"cache_write"`
}

func (p *configuredPrice) toPrice() *services.Price {
	if p == nil {
		return nil
	}
	return &services.Price{
		Input: p.Input, Output: p.Output, CachedInput: *cmp.Or(p.CachedInput, &p.Input), CacheWrite: *cmp.Or(p.CacheWrite, &p.Input),
	}
}
