package extension

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/services"
)

// BenchmarkOffer measures the handler alone, on files that do not change.
func BenchmarkOffer(b *testing.B) {
	for _, skills := range []int{0, 5, 500} {
		svc := &service{Plugin: sdk.NewPlugin("extension"), userHome: b.TempDir()}
		home := b.TempDir()
		svc.Env().Home = home
		for n := range skills {
			sdktest.WriteFile(b, filepath.Join(home, "skills", fmt.Sprint(n), "SKILL.md"), "---\ndescription: A skill\n---\n")
		}
		config := protocol.Raw(`{"model":"m"}`)
		s := scope{Cwd: b.TempDir(), Config: services.Config{Effective: config, Layers: []services.Layer{
			{Kind: services.LayerUser, Dir: home, Trusted: true, Config: config},
			{Kind: services.LayerSystem, Dir: b.TempDir(), Trusted: true},
		}}}
		time.Sleep(50 * time.Millisecond) // the cache ignores files with a recent mtime
		b.Run(fmt.Sprintf("skills=%d", skills), func(b *testing.B) {
			for b.Loop() {
				if offer, err := svc.buildOffer(b.Context(), nil, s); err != nil || len(offer.Skills) != skills {
					b.Fatalf("%d skills, error %v", len(offer.Skills), err)
				}
			}
		})
	}
}
