package proxy

import (
	"errors"
	"reflect"
	"time"

	"kproxy/internal/credentials"
	"kproxy/internal/exchange"
	"kproxy/internal/rules"
)

// credentialsPeriod is how often certificate and password files are read.
const credentialsPeriod = time.Second

// Reload applies o's Rules, RequiredOnly, AlwaysTranslate, NoTranscode and Security, and
// ignores its other fields. No connection is dropped: rules apply from each
// one's next request, and certificates to new ones. It checks and copies them
// as Start does. On error nothing changes.
//
// Security may name other files and identities. But it cannot switch TLS, client
// certificates, identities or a shared identity on or off, nor change the login's
// mechanism or user: clients were let in on the old terms.
func (p *Proxy) Reload(o Options) error {
	if err := checkRules(o.Rules, p.metrics); err != nil {
		return err
	}
	p.reloading.Lock()
	defer p.reloading.Unlock()
	if running := p.credentials.Load().Options(); !reflect.DeepEqual(running, o.Security) {
		if !credentials.SameAccess(running, o.Security) {
			return errors.New("a change in how clients are let in, or in whom they act as, needs a restart")
		}
		store, err := credentials.Load(o.Security)
		if err != nil {
			return err
		}
		p.credentials.Store(store)
	}
	p.refreshCredentials()
	p.applyRules(o)
	return nil
}

func (p *Proxy) applyRules(o Options) {
	list := rules.List(o.Rules).Clone()
	if o.RequiredOnly {
		list = list.RequiredOnly()
	}
	settings := exchange.Settings{Rules: rules.NewTable(list), Zones: p.metrics.Zones(), AlwaysTranslate: o.AlwaysTranslate, NoTranscode: o.NoTranscode}
	if list.UsesAuto() {
		settings.Auto = p.auto
	}
	p.exchanges.Apply(settings)
	p.metrics.SetRewriteEnabled(!o.RequiredOnly)
}

func (p *Proxy) watchCredentials() {
	for pause(p.stopping, credentialsPeriod, nil) {
		p.reloading.Lock()
		p.refreshCredentials()
		p.reloading.Unlock()
	}
}

// refreshCredentials needs p.reloading. It logs a fault once, while it lasts.
func (p *Proxy) refreshCredentials() {
	changed, err := p.credentials.Load().Refresh()
	p.metrics.SetCredentialsLoaded(err == nil)
	for _, file := range changed {
		p.log.Info("reloaded a credential", "file", file)
	}
	switch {
	case err == nil:
		p.credentialsFault = ""
	case err.Error() != p.credentialsFault:
		p.credentialsFault = err.Error()
		p.log.Error("cannot reload a credential; the last good one stays in force", "error", err)
	}
}
