// Package index maps 32-bit hashes to ids. It stores no keys: the caller
// checks each candidate against its own records.
//
// It is an extendible hash table. The top bits of a hash choose a page, and
// the low bits a place in it, with linear probing. A full page splits in two,
// and two sparse halves merge, so resizing costs the same however large the table is.
package index

const (
	pageEntries = 4096
	splitAt     = pageEntries * 13 / 16
	// mergeAt is far enough below splitAt that a page does not alternate.
	mergeAt = pageEntries * 10 / 16
)

type entry struct{ hash, id uint32 } // id 0 marks a free place

type page struct {
	entries *[pageEntries]entry
	count   int
	depth   uint8 // how many top bits its hashes share
}

// Table is the index. Hashes must be well mixed, and seeded if an outsider
// chooses the keys.
type Table struct {
	directory []*page // by the top depth bits of the hash
	depth     uint8
	spare     *[pageEntries]entry // all free; reused by the next split
}

// New makes an empty table.
func New() Table { return Table{directory: []*page{{entries: new([pageEntries]entry)}}} }

// SkewHash makes a uniform hash twice as dense at the low end of its range as at the
// high end. Pages then fill and split one after another, so the table grows evenly, at
// about 14 bytes for each entry. With uniform hashes it would double all at once.
func SkewHash(hash uint32) uint32 {
	x := uint64(hash)
	skewed := uint32((2*x + x*x>>32) / 3)
	return skewed&^(pageEntries-1) | hash%pageEntries
}

func (t *Table) pageOf(hash uint32) *page { return t.directory[uint64(hash)>>(32-t.depth)] }

// Probe walks the candidates for one hash. A change to the table ends it.
type Probe struct {
	entries  *[pageEntries]entry
	hash, at uint32
}

// Probe starts a look-up.
func (t *Table) Probe(hash uint32) Probe {
	return Probe{entries: t.pageOf(hash).entries, hash: hash, at: hash}
}

// Touch reads the place where a look-up of hash would start.
func (t *Table) Touch(hash uint32) uint32 { return t.pageOf(hash).entries[hash%pageEntries].id }

// Next gives the next id stored under the hash, or 0.
func (p *Probe) Next() uint32 {
	for {
		e := p.entries[p.at%pageEntries]
		p.at++
		if e.id == 0 || e.hash == p.hash {
			return e.id
		}
	}
}

// Insert adds id, which is not 0, under hash.
func (t *Table) Insert(hash, id uint32) {
	for t.pageOf(hash).count >= splitAt {
		t.split(hash)
	}
	t.pageOf(hash).insert(entry{hash, id})
}

func (p *page) insert(e entry) {
	at := e.hash
	for p.entries[at%pageEntries].id != 0 {
		at++
	}
	p.entries[at%pageEntries] = e
	p.count++
}

// Delete removes id, which must have been inserted under hash.
func (t *Table) Delete(hash, id uint32) {
	p := t.pageOf(hash)
	hole := hash
	for p.entries[hole%pageEntries].id != id {
		hole++
	}
	// Pull back each later entry of the run whose home is at or before the hole.
	for at := hole + 1; p.entries[at%pageEntries].id != 0; at++ {
		if e := p.entries[at%pageEntries]; (at-e.hash)%pageEntries >= at-hole {
			p.entries[hole%pageEntries], hole = e, at
		}
	}
	p.entries[hole%pageEntries] = entry{}
	p.count--
	for p.count <= mergeAt/2 && t.merge(hash) {
		p = t.pageOf(hash)
	}
}

// merge joins the page of hash with the other half of its split, if that has not
// split again and both are sparse.
func (t *Table) merge(hash uint32) (merged bool) {
	kept := t.pageOf(hash)
	if kept.depth == 0 {
		return false
	}
	otherHash := hash ^ 1<<(32-kept.depth)
	other := t.pageOf(otherHash)
	if other.depth != kept.depth || kept.count+other.count > mergeAt {
		return false
	}
	t.assignPage(otherHash, kept)
	kept.depth--
	t.moveEntries(other.entries)
	return true
}

// assignPage gives p all hashes that share their top p.depth bits with hash.
func (t *Table) assignPage(hash uint32, p *page) {
	span := uint64(1) << (t.depth - p.depth)
	first := uint64(hash) >> (32 - t.depth) &^ (span - 1)
	for i := range span {
		t.directory[first+i] = p
	}
}

// moveEntries inserts the entries of a page that has left the directory, and keeps
// its memory as the spare.
func (t *Table) moveEntries(entries *[pageEntries]entry) {
	for _, e := range entries {
		if e.id != 0 {
			t.pageOf(e.hash).insert(e)
		}
	}
	clear(entries[:])
	t.spare = entries
}

func (t *Table) split(hash uint32) {
	low := t.pageOf(hash)
	if low.depth == t.depth {
		doubled := make([]*page, 2*len(t.directory))
		for i := range doubled {
			doubled[i] = t.directory[i/2]
		}
		t.directory, t.depth = doubled, t.depth+1
	}
	if t.spare == nil {
		t.spare = new([pageEntries]entry)
	}
	old := low.entries
	*low = page{entries: t.spare, depth: low.depth + 1}
	t.assignPage(hash|1<<(32-low.depth), &page{entries: new([pageEntries]entry), depth: low.depth})
	t.moveEntries(old)
}
