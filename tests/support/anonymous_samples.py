"""Storing unsure samples and automatic identities directly, whatever the decision model would say."""

import time

from gaitsdk.state.records import NO_DETAILS, UNASSIGNED_ID


def store_anonymous_samples(gallery, unsure=(), automatic=(), details=NO_DETAILS, walks=()):
    """Store the rows of `unsure`, and an identity for each array in `automatic`; return the ids and names."""

    def store_rows(vectors, create_identity):
        def plan():
            created = [gallery._state.create_automatic_identity()] if create_identity else []
            identity_id = created[0].id if created else UNASSIGNED_ID
            columns = ([value] * len(vectors) for value in (identity_id, time.time(), details))
            identity_ids, times, all_details = columns
            change, sample_ids = gallery._plan_addition(
                vectors,
                identity_ids,
                created,
                times,
                all_details,
                walks=() if created else walks,
                by_user=False,
            )
            return change, created[0].name if created else sample_ids

        return gallery._manager.write(plan)

    with gallery.transaction():
        sample_ids = store_rows(unsure, False) if len(unsure) else []
        return sample_ids, [store_rows(vectors, True) for vectors in automatic]
