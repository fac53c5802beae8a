import logging

from gaitsdk import Gallery


def test_library_logs_events_without_names_or_embeddings(sqlite, generator, caplog):
    caplog.set_level(logging.DEBUG, "gaitsdk")
    embeddings = generator.draw([0, 0])
    with Gallery(sqlite) as gallery:
        gallery.add(embeddings, "Lovelace")
        gallery.remove("Lovelace")
    assert "Opened" in caplog.text and "Erased 2 samples" in caplog.text
    assert "Lovelace" not in caplog.text and str(embeddings[0, 0])[:6] not in caplog.text
