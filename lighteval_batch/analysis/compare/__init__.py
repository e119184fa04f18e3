"""Whether a candidate's scores really differ from a baseline's."""
