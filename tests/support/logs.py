import logging


def warnings(caplog, about=""):
    """The client's warnings, but for a controller's advice."""
    messages = [
        record.getMessage()
        for record in caplog.records
        if record.name == "lrpilot" and record.levelno >= logging.WARNING
    ]
    return [text for text in messages if about in text and "auto " not in text]
