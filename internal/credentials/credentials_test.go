package credentials

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"kproxy/internal/certtest"
)

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func file(t *testing.T, parts ...[]byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	certtest.WriteFile(t, path, slices.Concat(parts...))
	return path
}

func listening(certFile, keyFile string) Options {
	return Options{Listen: &ListenTLS{CertFile: certFile, KeyFile: keyFile}}
}

func loggingIn(passwordFile string) Options {
	return Options{SASL: &SASL{Mechanism: Plain, Username: "app", PasswordFile: passwordFile}}
}

func TestAFileThatCannotBeUsedIsExplainedAndNeverQuoted(t *testing.T) {
	ca := certtest.NewCA(t)
	leaf := ca.Issue("leaf")
	cert, key := read(t, leaf.CertFile), read(t, leaf.KeyFile)
	identity := Identity{"CN=a", leaf.CertFile, leaf.KeyFile}
	verifying := &ListenTLS{leaf.CertFile, leaf.KeyFile, ca.CertFile}
	for cause, o := range map[string]Options{
		"no such file":                listening(leaf.CertFile, leaf.KeyFile+".missing"),
		"does not match":              listening(leaf.CertFile, ca.KeyFile),
		"holds no certificate in PEM": listening(leaf.KeyFile, leaf.CertFile),
		"cut short":                   listening(file(t, cert, cert[:100]), leaf.KeyFile),
		"is encrypted":                listening(leaf.CertFile, file(t, bytes.ReplaceAll(key, []byte("PRIVATE"), []byte("ENCRYPTED PRIVATE")))),
		"over 4MiB":                   {Upstream: &UpstreamTLS{CAFile: file(t, make([]byte, 5<<20))}},
		"holds no password":           loggingIn(file(t, []byte("\n"))),
		"the password alone":          loggingIn(file(t, []byte("app\nhunter2\n"))),
		"SASL mechanism":              {SASL: &SASL{Mechanism: "GSSAPI"}},
		"need a client CA":            {Upstream: &UpstreamTLS{Identities: []Identity{identity}}},
		"all clients share":           {Listen: verifying, Upstream: &UpstreamTLS{CertFile: leaf.CertFile, Identities: []Identity{identity}}},
		"two identities":              {Listen: verifying, Upstream: &UpstreamTLS{Identities: []Identity{identity, {Subject: "cn = a"}}}},
	} {
		_, err := Load(o)
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), string(key[40:60])) {
			t.Errorf("got %v, want %q and no secret", err, cause)
		}
	}
}

func TestFilesAsPeopleSaveThemAreRead(t *testing.T) {
	leaf := certtest.NewCA(t).Issue("leaf")
	const mark = "\ufeff"
	both := file(t, []byte(mark), bytes.ReplaceAll(slices.Concat(read(t, leaf.KeyFile), []byte("Bag Attributes\n"), read(t, leaf.CertFile)), []byte("\n"), []byte("\r\n")))
	o := listening(both, both)
	o.SASL = loggingIn(file(t, []byte(mark+" pass word \r\n"))).SASL
	s, err := Load(o)
	if err != nil {
		t.Fatal(err)
	}
	if _, token, _ := s.Mechanism().Authenticate(t.Context(), ""); string(token) != "\x00app\x00 pass word " {
		t.Errorf("the token is %q", token)
	}
}

func TestABrokenFileKeepsItsLastGoodValueWhileOthersAreRenewed(t *testing.T) {
	ca := certtest.NewCA(t)
	old := ca.Issue("old")
	o := listening(old.CertFile, old.KeyFile)
	o.Upstream = &UpstreamTLS{CAFile: file(t, read(t, ca.CertFile))}
	s, err := Load(o)
	if err != nil {
		t.Fatal(err)
	}
	expect := func(wantName string, broken bool, wantChanged ...string) {
		t.Helper()
		changed, err := s.Refresh()
		if name := s.Server().Certificates[0].Leaf.Subject.CommonName; name != wantName || (err != nil) != broken || !slices.Equal(changed, wantChanged) {
			t.Fatalf("certificate %q, changed %q, error %v", name, changed, err)
		}
	}
	expect("old", false)

	renewed, later := ca.Issue("renewed"), ca.Sign(&x509.Certificate{NotAfter: time.Now().Add(100 * time.Hour)})
	certtest.WriteFile(t, old.CertFile, read(t, renewed.CertFile)) // its key has yet to come
	certtest.WriteFile(t, o.Upstream.CAFile, slices.Concat(read(t, ca.CertFile), read(t, later.CertFile)))
	expect("old", true, o.Upstream.CAFile)
	expect("old", true)
	renewed.Replace(old)
	expect("renewed", false, old.CertFile)
	if got := s.Expiries()[o.Upstream.CAFile]; !got.Equal(later.Leaf.NotAfter) {
		t.Errorf("the authorities expire at %v, want the last of them, %v", got, later.Leaf.NotAfter)
	}
}

func TestSubjectsMatchAsWrittenInAnACL(t *testing.T) {
	ca := certtest.NewCA(t)
	dc, cn, o := asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 25}, asn1.ObjectIdentifier{2, 5, 4, 3}, asn1.ObjectIdentifier{2, 5, 4, 10}
	subject := func(attributes ...pkix.AttributeTypeAndValue) string {
		var names pkix.RDNSequence
		for _, a := range attributes {
			names = append(names, pkix.RelativeDistinguishedNameSET{a})
		}
		raw, _ := asn1.Marshal(names)
		text, err := subjectOf(ca.Sign(&x509.Certificate{RawSubject: raw}).Leaf)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	type a = pkix.AttributeTypeAndValue
	billing := subject(a{Type: dc, Value: "com"}, a{Type: o, Value: "Acme, Inc."}, a{Type: cn, Value: "billing"})
	for text, matches := range map[string]bool{
		`CN=billing,O=Acme\, Inc.,DC=com`:             true,
		`User:CN=billing,O=Acme\, Inc.,DC=com`:        true,
		` cn = billing , o = Acme\, Inc. , dc = com `: true,
		`2.5.4.3=billing,O=Acme\, Inc.,DC=com`:        true,
		`CN=Billing,O=Acme\, Inc.,DC=com`:             false,
		`DC=com,O=Acme\, Inc.,CN=billing`:             false,
		`CN=billing`:                                  false,
	} {
		if got, err := ParseSubject(text); err != nil || (got == billing) != matches {
			t.Errorf("%s is %q (%v), and the certificate's %q", text, got, err, billing)
		}
	}
	if posing, _ := ParseSubject("CN=admin,O=Acme"); posing == subject(a{Type: cn, Value: "admin,O=Acme"}) {
		t.Error("one attribute can pose as two")
	}
	for _, text := range []string{"", "billing", "CN=a,", "CN=a,O=Acme, Inc.", `CN=a\`} {
		if got, err := ParseSubject(text); err == nil {
			t.Errorf("%q is taken for %q", text, got)
		}
	}
}

// A parsed subject is its own spelling, so the one in the log can be pasted.
func FuzzParseSubject(f *testing.F) {
	for _, seed := range []string{`User:cn = a\, b+UID=7,O=\\`, `CN=\ a\ `, "CN=a\nb"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		once, err := ParseSubject(text)
		if err != nil {
			return
		}
		if twice, err := ParseSubject(once); err != nil || twice != once {
			t.Errorf("%q is %q, and that is %q (%v)", text, once, twice, err)
		}
	})
}
