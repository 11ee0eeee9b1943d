package upstream

// users is the attachments of a link. Most links have one, and every conversation has a link
// for each backend, so the list runs through the attachments themselves and allocates nothing.
type users struct{ first *Attachment }

func (u *users) any() bool { return u.first != nil }

func (u *users) add(a *Attachment) {
	if a.previous, a.next = nil, u.first; a.next != nil {
		a.next.previous = a
	}
	u.first = a
}

// remove takes one that is in the list, or in none.
func (u *users) remove(a *Attachment) {
	if a.previous != nil {
		a.previous.next = a.next
	} else if u.first == a {
		u.first = a.next
	}
	if a.next != nil {
		a.next.previous = a.previous
	}
	a.previous, a.next = nil, nil
}

// all yields each, which may be removed meanwhile.
func (u *users) all(yield func(*Attachment) bool) {
	for a := u.first; a != nil; {
		next := a.next
		if !yield(a) {
			return
		}
		a = next
	}
}
