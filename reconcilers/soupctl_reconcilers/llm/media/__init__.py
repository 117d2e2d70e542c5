"""Images and audio, from their files to the vectors that stand in a prompt in their place.

In a row's token ids, each position of a medium holds one negative number that stands for that
medium. So trees share, and decoding caches, exactly what is alike, and know nothing of media.
"""
