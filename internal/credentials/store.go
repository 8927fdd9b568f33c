package credentials

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// Store holds the last good content of every file that its options name. It is
// safe for concurrent use.
type Store struct {
	options Options

	// refreshing guards the sources, which are nil where the options have none.
	refreshing             sync.Mutex
	listenPair, sharedPair *source[*keyPair]
	clientCAs, brokerCAs   *source[*authorities]
	identities             map[string]*source[*keyPair]
	password               *source[string]

	// mu guards loaded, so that no handshake waits for a disk.
	mu     sync.Mutex
	loaded *snapshot
}

// snapshot is the values of a Store's sources. It never changes.
type snapshot struct {
	listenPair, sharedPair *keyPair
	clientCAs, brokerCAs   *authorities
	identities             map[string]*keyPair
	password               string
	expiries               map[string]time.Time
}

// Load reads every file. Its error has a line for each that cannot be used.
// The Store keeps a copy of o.
func Load(o Options) (*Store, error) {
	o = o.clone()
	if err := o.check(); err != nil {
		return nil, err
	}
	s := &Store{options: o, identities: map[string]*source[*keyPair]{}}
	if l := o.Listen; l != nil {
		if s.listenPair = keyPairSource(l.CertFile, l.KeyFile); l.ClientCAFile != "" {
			s.clientCAs = authoritySource(l.ClientCAFile)
		}
	}
	if u := o.Upstream; u != nil {
		if u.CAFile != "" {
			s.brokerCAs = authoritySource(u.CAFile)
		}
		if u.CertFile != "" {
			s.sharedPair = keyPairSource(u.CertFile, u.KeyFile)
		}
		for _, identity := range u.Identities {
			subject, err := ParseSubject(identity.Subject)
			if err != nil {
				return nil, err
			}
			if s.identities[subject] != nil {
				return nil, fmt.Errorf("two identities have the subject %q", subject)
			}
			s.identities[subject] = keyPairSource(identity.CertFile, identity.KeyFile)
		}
	}
	if o.SASL != nil {
		s.password = passwordSource(o.SASL.PasswordFile)
	}
	if _, err := s.Refresh(); err != nil {
		return nil, err
	}
	return s, nil
}

// Options returns what the Store was loaded from.
func (s *Store) Options() Options { return s.options }

// Refresh reads the files again, and returns the first file of each credential
// that has changed. One that is broken keeps its last good value and has a line
// in the error, for as long as it stays broken. The others are still renewed.
func (s *Store) Refresh() (changed []string, _ error) {
	s.refreshing.Lock()
	defer s.refreshing.Unlock()
	r := refresher{expiries: map[string]time.Time{}}
	next := &snapshot{
		listenPair: r.keyPair(s.listenPair), sharedPair: r.keyPair(s.sharedPair),
		clientCAs: r.authorities(s.clientCAs), brokerCAs: r.authorities(s.brokerCAs),
		password: current(&r, s.password), identities: map[string]*keyPair{}, expiries: r.expiries,
	}
	for _, subject := range slices.Sorted(maps.Keys(s.identities)) { // so that the same faults read the same
		next.identities[subject] = r.keyPair(s.identities[subject])
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.loaded = next
	return r.changed, errors.Join(r.errs...)
}

// Expiries returns when the certificates in use expire, by file. The caller
// must not change the map.
func (s *Store) Expiries() map[string]time.Time { return s.snapshot().expiries }

func (s *Store) snapshot() *snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.loaded
}

// refresher gathers what one Refresh finds.
type refresher struct {
	changed  []string
	errs     []error
	expiries map[string]time.Time
}

func current[T any](r *refresher, s *source[T]) (value T) {
	if s == nil {
		return value
	}
	changed, err := s.refresh()
	if r.errs = append(r.errs, err); changed && !slices.Contains(r.changed, s.paths[0]) {
		r.changed = append(r.changed, s.paths[0])
	}
	return s.value
}

func (r *refresher) keyPair(s *source[*keyPair]) *keyPair {
	pair := current(r, s)
	if pair != nil {
		r.expires(s.paths[0], pair.expiry)
	}
	return pair
}

func (r *refresher) authorities(s *source[*authorities]) *authorities {
	cas := current(r, s)
	if cas != nil {
		r.expires(s.paths[0], cas.expiry)
	}
	return cas
}

// expires keeps the earlier time for a file that serves twice.
func (r *refresher) expires(file string, at time.Time) {
	if known, ok := r.expiries[file]; !ok || at.Before(known) {
		r.expiries[file] = at
	}
}
