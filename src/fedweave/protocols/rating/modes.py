"""Which kind of upload a rating job takes."""

from fedweave.protocols.rating.clear_uploads import Rows
from fedweave.protocols.rating.uploads import Dense, PrivateDense, Terms, Uploads


def uploads_for(terms: Terms) -> Uploads:
    if not terms.job.privacy.secure_aggregation:
        return Rows(terms)
    return PrivateDense(terms) if terms.job.privacy.epsilon else Dense(terms)
