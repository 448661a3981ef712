NOTE = "com.example.note"


def lexicon(nsid, properties, required=(), key="any", **defs):
    record = {"type": "object", "required": list(required), "properties": properties}
    main = {"type": "record", "key": key, "record": record}
    return {"lexicon": 1, "id": nsid, "defs": {"main": main, **defs}}


def note_lexicon(**text_limits):
    return lexicon(NOTE, {"text": {"type": "string", **text_limits}}, ["text"])
